"""Take options that were written for nvcc, as far as NVRTC can give them the same meaning."""

import re
from collections.abc import Iterable

from batchjit.manifest import words

_FOR_THE_HOST_COMPILER = re.compile(r"(?:-Xcompiler|--compiler-options)[= ]+(.*)", re.DOTALL)
# nvcc preprocesses device code with the host compiler, so these reach it.
_PREPROCESSING = re.compile(r"-[DUI].|-(?:isystem|include)=")
# The host compiler's flags that neither make device code nor define a macro that it could need.
_HOST_ALONE = re.compile(
    r"-f(?:no-)?(?:PIC|PIE|pic|pie|strict-aliasing|omit-frame-pointer|function-sections"
    r"|data-sections|plt|stack-protector\S*|visibility\S*|diagnostics\S*|semantic-interposition)"
    r"|-W(?!p,)\S*|-w|-O[0-3gs]?|-g\w*|-pedantic|-pipe|-pthread|-rdynamic"
)
_NVCC_ALONE = re.compile(
    r"-O=?[0-3]|--optimize[= ]\d|-g|--debug|-m64|--m64|-c|--compile|-x[= ]cu|-shared|--shared"
    r"|(?:-t|--threads|--?cudart|--?compress-mode|-Xlinker|--linker-options|-Xfatbin)[= ].*|-t\d+"
    r"|--?(?:forward-unknown-to-host-\w+|Wno-deprecated-gpu-targets|allow-unsupported-compiler)"
    r"|-L.+"
)


def for_the_host_compiler(option: str) -> tuple[str, ...] | None:
    """The flags inside an `-Xcompiler`."""
    found = _FOR_THE_HOST_COMPILER.fullmatch(option)
    if not found:
        return None
    flags = re.split(r"(?<!\\)[,\s]+", found[1].strip("\"' "))
    return words.joined(flag.replace("\\,", ",") for flag in flags if flag)


def sort(options: Iterable[str]) -> tuple[list[str], list[str]]:
    """The options that may act on device code, and those that are known not to."""
    acting: list[str] = []
    idle: list[str] = []
    for option in options:
        for flag in for_the_host_compiler(option) or ():
            if _PREPROCESSING.match(flag):
                acting.append(flag)
            else:
                (idle if _HOST_ALONE.fullmatch(flag) else acting).append(f"-Xcompiler={flag}")
        if for_the_host_compiler(option) is None:
            (idle if _NVCC_ALONE.fullmatch(option) else acting).append(option)
    return acting, idle
