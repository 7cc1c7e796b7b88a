"""Route NVRTC's calls of a C library function to a Python function.

NVRTC has no -M and no file callback. It does call libc through a table of addresses, which
the dynamic linker fills and we may rewrite. Only NVRTC's own table changes, so the rest of the
process is untouched. None of this is promised by NVIDIA: `probe` checks that it works.
"""

import ctypes
import mmap
from collections.abc import Callable
from ctypes import c_size_t
from typing import Any

from batchjit_workers.images.elf import Elf
from batchjit_workers.libc import libc


def address_of(library: ctypes.CDLL) -> int:
    # A handle points at glibc's link_map, whose first field is the load address.
    return c_size_t.from_address(library._handle).value


class Imports:
    def __init__(self, path: str, library: ctypes.CDLL) -> None:
        base = address_of(library)
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            self._slots = {name: base + offset for name, offset in Elf(data).imports()}
        self._alive: list[object] = []

    def replace(self, name: str, result: Any, arguments: list[Any], by: Callable[..., Any]) -> None:
        """Call `by` in place of `name`. It gets the real function first, then the arguments."""
        slot = self._slots.get(name)
        if slot is None:
            return
        page = ctypes.c_void_p(slot - slot % mmap.PAGESIZE)
        if libc.mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE):
            return
        signature = ctypes.CFUNCTYPE(result, *arguments, use_errno=True)
        pointer = ctypes.c_size_t.from_address(slot)
        real = signature(pointer.value)
        callback = signature(lambda *values: by(real, *values))
        self._alive.append(callback)
        pointer.value = ctypes.cast(callback, ctypes.c_void_p).value or 0
