"""Name expressions, which nvcc lacks.

Each gets a kernel at the end of the source that stores the address. That instantiates a template,
and the kernel's PTX shows the symbol. The kernel itself never reaches an image.
"""

import re
from collections.abc import Sequence

# NVRTC reports a bad name expression under this name too.
FILE = "__nv_name_map"

_ON_THE_DEVICE = b"__attribute__((global)) void __batchjit_name_"
_KERNEL = re.compile(
    rb"^(?:\t// \.globl\t__batchjit_name_\d+\n)?\.visible \.entry __batchjit_name_(\d+)\(.*?^}\n",
    re.MULTILINE | re.DOTALL,
)
_ADDRESS = re.compile(rb"\b(?:mov|cvta)\.\S+\s+%\w+, (?!__local_depot)([A-Za-z_$][\w$]*);")


def appended(expressions: Sequence[str]) -> bytes:
    kernels = (
        b'extern "C" %b%d(const volatile void** __to) { *__to = (const volatile void*)(%b); }\n'
        % (_ON_THE_DEVICE, number, expression.encode())
        for number, expression in enumerate(expressions)
    )
    return f'\n\n#line 1 "{FILE}"\n'.encode() + b"".join(kernels) if expressions else b""


def symbols(ptx: bytes, expressions: Sequence[str]) -> dict[str, str]:
    """The symbol of each expression that is an address."""
    found = {int(kernel[1]): _ADDRESS.findall(kernel[0]) for kernel in _KERNEL.finditer(ptx)}
    return {
        expression: found[number][0].decode()
        for number, expression in enumerate(expressions)
        if len(set(found.get(number, ()))) == 1
    }


def removed(ptx: bytes) -> bytes:
    return _KERNEL.sub(b"", ptx)


def on_the_host(preprocessed: bytes) -> bytes:
    """Host code instantiates the same templates, for an image that cannot be edited afterwards."""
    return preprocessed.replace(_ON_THE_DEVICE, b"void __batchjit_name_")
