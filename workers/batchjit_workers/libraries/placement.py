"""Load a library at an address that is the same in every process.

A PCH holds pointers into NVRTC's code and data. They mean the same in another process only if the
library lies at the same address there.

`dlopen` takes no address. But Linux puts a new mapping at the top of the highest gap that it fits,
so while all above a chosen ceiling is reserved, a large library lands just below that ceiling.
"""

import ctypes
import mmap

from batchjit_workers.libc import libc
from batchjit_workers.libraries.intercept import address_of

# The first is below where Linux starts to put mappings, and above the program itself. With
# `ulimit -s unlimited` it starts far lower.
_CEILINGS = (0x6800_0000_0000, 0x0400_0000_0000)
# More than any library takes.
_SLOT_BYTES = 1 << 30
_UNBACKED = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
_NO_ACCESS = 0

_placed: list[int | None] = []


def load(path: str) -> ctypes.CDLL:
    """Where this does not work, as under `ulimit -v`, the library is loaded as usual."""
    top = _end_of_highest_gap()
    # Each library goes above the one before, where nothing is in the way of the reservation.
    ceiling = next((each for each in _CEILINGS if each < top), 0) + len(_placed) * _SLOT_BYTES
    size = max(top - ceiling, 0)
    reserved = libc.mmap(ceiling, size, _NO_ACCESS, _UNBACKED, -1, 0)
    try:
        library = ctypes.CDLL(path)
    finally:
        libc.munmap(reserved, size)
    address = address_of(library)
    _placed.append(address if 0 < ceiling - address < _SLOT_BYTES else None)
    return library


def addresses() -> tuple[int, ...] | None:
    """Of the libraries, unless one of them is not where another process would have it."""
    return tuple(filter(None, _placed)) if all(_placed) else None


def _end_of_highest_gap() -> int:
    start: int = libc.mmap(None, _SLOT_BYTES, _NO_ACCESS, _UNBACKED, -1, 0)
    return 0 if libc.munmap(start, _SLOT_BYTES) else start + _SLOT_BYTES
