"""A source's own headers, as far as its text shows them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from batchjit import headers
from batchjit.cli.init.draft import Folder
from batchjit.output.unlike_nvcc.text import code_of
from batchjit_workers.files import clean_text, read_file


class Files:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._read: dict[str, tuple[bytes, list[headers.Include]]] = {}

    def _file(self, name: str) -> tuple[bytes, list[headers.Include]]:
        if name not in self._read:
            text = clean_text(read_file(str(self._root / name)) or b"")
            code = code_of(text).split(b"\n")
            # The code has lost its quoted names, but shows which lines are no comment.
            pairs = zip(text.split(b"\n"), code, strict=False)
            live = b"\n".join(line for line, left in pairs if b"include" in left)
            found = [each for each in headers.includes(live) if each.name]
            self._read[name] = b"\n".join(code), found
        return self._read[name]

    def code(self, name: str) -> bytes:
        """The text without its comments and literals."""
        return self._file(name)[0]

    def includes(self, name: str) -> list[headers.Include]:
        return self._file(name)[1]

    def included(self, name: str, folders: Sequence[Folder]) -> Iterator[str]:
        own = [each.path for each in folders if not each.package]
        for header, quoted in self.includes(name):
            places = [os.path.dirname(name)] * quoted + own
            paths = (os.path.normpath(os.path.join(each, header)) for each in places)
            if found := next((each for each in paths if (self._root / each).is_file()), None):
                yield found

    def reached(self, sources: Sequence[str], folders: Sequence[Folder]) -> list[str]:
        """The sources, and all that they include."""
        found = list(sources)
        for name in found:
            found += [n for n in dict.fromkeys(self.included(name, folders)) if n not in found]
        return found
