"""A source's own headers, as far as its text shows them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from batchjit.cli.init.draft import Folder
from batchjit_workers.cpp.includes import Include, includes
from batchjit_workers.cpp.text import masked, pieces
from batchjit_workers.files import clean_text, read_file


class Files:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._read: dict[str, tuple[bytes, list[Include]]] = {}

    def _file(self, name: str) -> tuple[bytes, list[Include]]:
        if name not in self._read:
            text = clean_text(read_file(str(self._root / name)) or b"").decode("latin-1")
            directives = "".join(
                each.text for each in pieces(text) if each.word and "include" in each.code
            )
            found = [each for each in includes(directives.encode("latin-1")) if each.name]
            self._read[name] = masked(text).encode("latin-1"), found
        return self._read[name]

    def code(self, name: str) -> bytes:
        """The text without its comments and literals."""
        return self._file(name)[0]

    def includes(self, name: str) -> list[Include]:
        return self._file(name)[1]

    def included(self, name: str, folders: Sequence[Folder]) -> Iterator[str]:
        own = [each.path for each in folders if not each.package]
        for include in self.includes(name):
            paths = map(os.path.normpath, include.places(name, own))
            if found := next((each for each in paths if (self._root / each).is_file()), None):
                yield found

    def reached(self, sources: Sequence[str], folders: Sequence[Folder]) -> list[str]:
        """The sources, and all that they include."""
        found = list(sources)
        for name in found:
            found += [n for n in dict.fromkeys(self.included(name, folders)) if n not in found]
        return found
