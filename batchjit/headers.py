"""Find header files by their names.

This is an estimate, for what must be known before anything is compiled: what `init` writes, and
what an sdist or a Dask node gets. The cache relies only on what a compile really read.
"""

import os
from collections.abc import Callable, Iterator

_SUFFIXES = (".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".tcc", ".def")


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
