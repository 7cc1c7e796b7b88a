"""The extra outputs that `emit` asks for, as file names and their contents."""

from collections.abc import Callable

from batchjit.output.emit import c, python
from batchjit.output.index import Entry, Index


def names(kinds: tuple[str, ...], library: str) -> list[str]:
    by_kind = {"python": python.NAMES, "c": [f"{library}.h", f"{library}.c"]}
    return [name for kind in kinds for name in by_kind[kind]]


def files(
    kinds: tuple[str, ...], index: Index, out: str, image: Callable[[Entry], bytes | None]
) -> dict[str, bytes]:
    made = python.files(jit=bool(index.jit)) if "python" in kinds else {}
    return made | (c.files(index, out, image) if "c" in kinds else {})
