"""The extra outputs that `emit` asks for, as file names and their contents."""

from collections.abc import Callable

from batchjit.errors import ConfigError
from batchjit.output import folder as outputs
from batchjit.output.emit import c, python
from batchjit.output.index import Entry, Index
from batchjit.text import shown


def check_room(kinds: tuple[str, ...], library: str, out: str) -> None:
    names = {"python": ["__init__.py", "_loader.py"], "c": [f"{library}.h", f"{library}.c"]}
    for name in (name for kind in kinds for name in names[kind]):
        if outputs.is_users(out, name):
            raise ConfigError(
                f"{shown(out)}/{name} was not written by batchjit, and `emit` would replace it;"
                " set `out` to a folder of its own, or move that file"
            )


def files(
    kinds: tuple[str, ...], index: Index, out: str, image: Callable[[Entry], bytes | None]
) -> dict[str, bytes]:
    made = python.files() if "python" in kinds else {}
    return made | (c.files(index, out, image) if "c" in kinds else {})
