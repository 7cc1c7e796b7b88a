"""Find what a text includes, and where the compiler would look for it."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

_INCLUDE = re.compile(
    rb"""(?: \#[ \t]*include(?:_next)?\b | __has_include\s*\( ) (?: \s | \\\r?\n | /\*.*?\*/ )*+
        (?: "([^"\n\0]+)" | <([^>\n\0]+)> | \w )""",
    re.VERBOSE,
)


Entered = tuple[tuple[bytes, bool], ...]


class Include(NamedTuple):
    # Empty if a macro gives the name.
    name: str
    quoted: bool

    def places(self, includer: str, folders: Iterable[str]) -> list[str]:
        """The paths to try, in order. A name in quotes is looked for beside its includer first."""
        beside = [os.path.dirname(includer)] if self.quoted else []
        return [os.path.join(folder, self.name) for folder in (*beside, *folders)]


def includes(text: bytes) -> list[Include]:
    """Each `#include` and `__has_include`, even in a comment or under any `#if`."""
    found = _INCLUDE.findall(text)
    return [Include(os.fsdecode(quoted or angled), bool(quoted)) for quoted, angled in found]


def entered(preprocessed: bytes) -> Entered:
    """Each file that GCC's line markers put at line 1, and whether it is a system header.

    That is how nvcc finds dependencies, so `#line 1 "parser.y"` counts as an include does.
    """
    found = re.findall(rb'\n# 1 "(?!<)(.*)"(?: [12])?( 3)?', preprocessed)
    # With -g, one marker has the working folder.
    files = ((name, bool(system)) for name, system in found if not name.endswith(b"/"))
    return tuple(dict.fromkeys(files))
