"""The parameter types of `extern "C"` kernels, from the host's stubs that cicc writes.

A stub's own name is always mangled, and so it spells the types that the kernel's symbol does not.
"""

import re

from batchjit_workers.files import read_file
from batchjit_workers.images import parameters
from batchjit_workers.images.symbols import demangle

_FLAG = "--stub_file_name"
# Both spell the kernel's address in the same words.
_LAUNCH = re.compile(
    r"__device_stub_(_Z\w+)\([^{};]*\{[^{}]*\b__cudaLaunch\(\(\(char \*\)([^;]*)\)\);"
)
_ENTRY = re.compile(r"\b__cudaRegisterEntry\(\w+, ([^;]*), (?!_Z|__nv_static_)(\w+), [^;,]*\);")


def asked_of(cicc: list[str], folder: str) -> list[str]:
    """nvcc asks for them in every phase but that of PTX."""
    if _FLAG in cicc:
        return cicc
    flags = (_FLAG, "--gen_c_file_name", "--gen_device_file_name")
    words = [word for flag in flags for word in (flag, f"{folder}/{flag[2:]}")]
    return [cicc[0], *words, *cicc[1:]]


def declared(cicc: list[str]) -> dict[str, tuple[str, ...]]:
    """By symbol, once this command has run."""
    text = (read_file(cicc[cicc.index(_FLAG) + 1]) or b"").decode("latin-1")
    stubs = {address: stub for stub, address in _LAUNCH.findall(text)}
    return {
        symbol: parameters.types_in(demangle(stubs[address]))
        for address, symbol in _ENTRY.findall(text)
        if address in stubs and not symbol.startswith("__batchjit_name_")
    }
