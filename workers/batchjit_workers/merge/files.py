"""Find and read headers as the compiler would, and keep the list of what was asked for."""

import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from batchjit_workers.cpp.includes import Include
from batchjit_workers.cpp.options import preprocessing
from batchjit_workers.files import UNREADABLE, clean_text, digest, read_input
from batchjit_workers.merge.declined import Declined
from batchjit_workers.protocol import Compile, Reads

INCLUDE = re.compile(r'[ \t]*#[ \t]*include[ \t]*(?:"([^"\n\\]+)"|<([^>\n\\]+)>)')
_ANY_INCLUDE = re.compile(f"^{INCLUDE.pattern}", re.MULTILINE)
_OTHER_SEARCH = re.compile(r"no-source-include|-iquote|-idirafter|^-Xcompiler.*[=, ]-[Ii]|^-I.*,")
_PACKAGE = "<package:"


class Header(NamedTuple):
    """One of the user's own."""

    name: str
    # False where the compiler might find another file first.
    certain: bool


class Files:
    def __init__(self, request: Compile) -> None:
        self.reads: Reads = {}
        self._view, self._options = request.view, request.options
        aliases = request.view.aliases
        self._toolkits = tuple(
            f"{spelling}/"
            for alias, place in aliases.items()
            for spelling in (alias, place)
            if not alias.startswith(_PACKAGE)
        )
        self.given = preprocessing(request.options)
        self.text = functools.cache(self._text)

    def check_search(self) -> None:
        if option := next(filter(_OTHER_SEARCH.search, self._options), None):
            raise Declined(f"{option} changes where headers are found; use `include_dirs`")

    def belongs_to_toolkit(self, name: str) -> bool:
        system = name.startswith(("/usr/include/", "/usr/lib/"))
        unknown_alias = name.startswith("<") and not name.startswith(_PACKAGE)
        return system or unknown_alias or name.startswith(self._toolkits)

    def _text(self, name: str) -> str | None:
        try:
            data = read_input(self._view.locate(name))
        except OSError:
            self.reads[name] = UNREADABLE
            raise Declined("it cannot be read", name) from None
        data = data and clean_text(data)
        self.reads[name] = None if data is None else digest(data)
        # Any bytes pass through this encoding unchanged.
        return None if data is None else data.decode("latin-1")

    def find(self, include: re.Match[str], includer: str) -> Header | None:
        """None if it is the toolkit's or the system's, or is not there."""
        spelled = os.fsdecode((include[1] or include[2]).encode("latin-1"))
        return self._find(Include(spelled, quoted=bool(include[1])), includer)

    def _find(self, include: Include, includer: str) -> Header | None:
        ordinary = include.places(includer, self.given.folders)
        system = include._replace(quoted=False).places("", self.given.system_folders)
        for name in (*ordinary, *system):
            if not self.belongs_to_toolkit(name) and self.text(name) is not None:
                # Headers are told apart by the short spelling of their names.
                if ".." in name and self.text(os.path.normpath(name)) != self.text(name):
                    raise Declined("its path leaves a symbolic link by `..`; use another", name)
                return Header(name, certain=name in ordinary)
        return None

    def pre_included(self) -> list[str]:
        found = (self._find(Include(name, quoted=True), "") for name in self.given.pre_included)
        return [header.name for header in found if header]

    def closure(self, name: str, seen: set[str]) -> Iterator[tuple[str, int, int]]:
        """A header and the user's headers below it, under any #if, as spans in reading order."""
        if (key := os.path.normpath(name)) in seen:
            return
        seen.add(key)
        text, start = self.text(name) or "", 0
        for include in _ANY_INCLUDE.finditer(text):
            if header := self.find(include, name):
                yield name, start, include.start()
                start = include.start()
                yield from self.closure(header.name, seen)
        yield name, start, len(text)
