"""The PCH heap: its size, its address, and backing it with huge pages.

NVRTC maps a PCH file into its heap in 64 KiB pieces and then writes to nearly every page, which
costs some 50,000 page faults for each use. Reading the pieces into huge pages has the same effect
as a private mapping, and takes about a quarter off a compile. Calls of any other shape go through.
"""

import mmap
import os
from collections.abc import Callable
from ctypes import c_int, c_long, c_size_t, c_void_p

from batchjit_workers.libc import libc
from batchjit_workers.libraries import nvidia
from batchjit_workers.libraries.intercept import Imports
from batchjit_workers.pch.loading import Load

_FIXED = 0x10
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
_ANONYMOUS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
_FAILED = c_void_p(-1).value
# Far from where Linux puts anything unasked.
_ADDRESS = 0x2000_0000_0000


class Heap:
    def __init__(self, imports: Imports) -> None:
        self._size = 0
        # 0 until NVRTC reserves it, which some releases put off until the first compile.
        self._start = 0
        # All from here on still holds zeros.
        self._untouched = 0
        self._used_end = 0
        # Takes over the reading of its PCH's pieces, until the heap is wiped.
        self.load: Load | None = None
        imports.replace(
            "mmap", c_void_p, [c_void_p, c_size_t, c_int, c_int, c_int, c_long], self._map
        )

    def resize(self, size: int) -> None:
        """Set the size of the address space."""
        if size != self._size:
            self._size, self._start = size, 0
            nvidia.set_pch_heap_size(size)

    def is_in_place(self) -> bool:
        """Whether another process would have it at the same address. NVRTC itself checks that."""
        return self._start == _ADDRESS

    def used_bytes(self) -> int:
        return self._used_end - self._start if self._start else 0

    def wipe(self) -> None:
        """Give the heap's memory back, and leave it zeroed for the next compile."""
        self.load = None
        self._clear()
        self._used_end = self._start

    def _clear(self) -> None:
        if self._start:
            libc.mmap(self._start, self._size, _READ_WRITE, _ANONYMOUS | _FIXED, -1, 0)
            libc.madvise(self._start, self._size, mmap.MADV_HUGEPAGE)
            self._untouched = self._start

    def _map(
        self,
        real: Callable[..., int | None],
        address: int | None,
        size: int,
        protection: int,
        flags: int,
        descriptor: int,
        offset: int,
    ) -> int | None:
        reserves_heap = not address and not self._start and size >= self._size > 0
        if reserves_heap:
            result = real(_ADDRESS, size, protection, flags, descriptor, offset)
            self._start = result if result and result != _FAILED else 0
            self._clear()
            return result
        in_heap = self._start and address and 0 <= address - self._start <= self._size - size
        if address and in_heap:
            untouched = address >= self._untouched
            self._untouched = max(self._untouched, address + size)
            if (protection, flags) == (_READ_WRITE, mmap.MAP_PRIVATE | _FIXED):
                self._used_end = max(self._used_end, address + size)
                file = os.fstat(descriptor)
                if self.load and file.st_ino == self.load.inode:
                    return address if self.load.read_piece(address, size, offset) else _FAILED
                # New memory is mapped from an unlinked file that holds only zeros.
                if untouched and file.st_nlink == 0:
                    return address
                if libc.pread(descriptor, address, size, offset) == size:
                    return address
            # The rest of this compile cannot count on zeros.
            self._untouched = self._start + self._size
        return real(address, size, protection, flags, descriptor, offset)
