"""Find includes and header files without a compiler.

These are estimates, for what must be known before anything is compiled: what `init` writes, and
what an sdist or a Dask node gets. The cache relies only on what a compile really read.
"""

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_INCLUDE = re.compile(
    rb"""(?: \#[ \t]*include(?:_next)?\b | __has_include\s*\( ) (?: \s | \\\r?\n | /\*.*?\*/ )*+
        (?: "([^"\n]+)" | <([^>\n]+)> | \w )""",
    re.VERBOSE,
)
_SUFFIXES = (".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".tcc", ".def")


class Include(NamedTuple):
    # Empty if a macro gives the name.
    name: str
    # A name in quotes is looked for beside the including file first.
    quoted: bool


def includes(text: bytes) -> list[Include]:
    """Each `#include` and `__has_include`, whatever `#if` it stands under."""
    found = _INCLUDE.findall(text)
    return [Include(os.fsdecode(quoted or angled), bool(quoted)) for quoted, angled in found]


def is_source(path: str) -> bool:
    """Whether a file is named like a CUDA source or a header."""
    return path.lower().endswith(_SUFFIXES)


def files_under(
    folder: str, skip: Callable[[str], bool], above: tuple[str, ...] = ()
) -> Iterator[str]:
    """Each file, in order, but for hidden ones, virtual environments and the skipped folders."""
    real = os.path.realpath(folder)
    if real in above:  # A link that leads back up.
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        if entry.name.startswith(".") or not entry.name.isprintable():
            continue
        if not entry.is_dir():
            yield entry.path
        elif not skip(entry.path) and not os.path.exists(f"{entry.path}/pyvenv.cfg"):
            yield from files_under(entry.path, skip, (*above, real))
