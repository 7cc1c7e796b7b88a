"""Find the types that libcu++ gives another size than the host does."""

import re
from collections.abc import Container, Iterator

from batchjit.output.unlike_nvcc.reach import Reaches
from batchjit_workers.cpp.text import line_at, masked

_CSTDINT, _CSTDDEF = HEADERS = ("cuda/std/cstdint", "cuda/std/cstddef")
WORDS = (b"int_fast", b"max_align_t")
# The header that declares it, the type, its bytes here and on the host, and the fix.
_TYPES = [
    (_CSTDINT, "int_fast16_t", 2, 8, "write int64_t or int16_t"),
    (_CSTDINT, "int_fast32_t", 4, 8, "write int64_t or int32_t"),
    (_CSTDINT, "uint_fast16_t", 2, 8, "write uint64_t or uint16_t"),
    (_CSTDINT, "uint_fast32_t", 4, 8, "write uint64_t or uint32_t"),
    (_CSTDDEF, "max_align_t", 16, 32, "use a type of your own with alignas(16)"),
]


def differing(text: str, headers: Container[str]) -> Iterator[tuple[int, str]]:
    """The first line that uses each such type, and what to say. `headers` were read with it."""
    if not any(word.decode() in text for word in WORDS):
        return
    code = masked(text)
    # The alignment of max_align_t is the host's.
    code = re.sub(r"align(?:of|as) *\( *(?:\w*::)*max_align_t", lambda m: " " * len(m[0]), code)
    reaches = Reaches(code)
    for header, name, here, host, fix in _TYPES:
        for use in re.finditer(rf"\b{name}\b", code) if header in headers else ():
            if reaches.at(use.start()) in ("always", "sometimes"):
                line = line_at(text, use.start())
                sizes = f"{here} bytes under NVRTC, and {host} under nvcc and on the host"
                yield line, f"`{name}` has {sizes}; {fix}"
                break
