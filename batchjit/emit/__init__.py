"""The extra outputs that `emit` asks for, as file names and their contents."""

from collections.abc import Callable

from batchjit.emit import c, python
from batchjit.errors import ConfigError
from batchjit.index import Entry, Index
from batchjit.manifest.document import shown

# The first line of each emitted file holds this. Later releases must keep recognising it.
MARKER = b" From batchjit. "


def files(
    kinds: tuple[str, ...], index: Index, out: str, image: Callable[[Entry], bytes | None]
) -> dict[str, bytes]:
    made: dict[str, bytes] = {}
    if "python" in kinds:
        made |= python.files()
    if "c" in kinds:
        made |= c.files(index, out, image)
    for name in made:
        if _is_users(f"{out}/{name}"):
            raise ConfigError(
                f"{shown(out)}/{name} was not written by batchjit, and `emit` would replace it;"
                " set `out` to a folder of its own, or move that file"
            )
    return made


def _is_users(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return MARKER not in file.readline(200)
    except OSError as error:
        # Publishing has its own message for a folder in the way.
        return isinstance(error, PermissionError)
