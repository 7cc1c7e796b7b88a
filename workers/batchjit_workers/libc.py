"""The C library, for the calls that Python lacks."""

import ctypes
import os
import signal
from ctypes import c_int, c_long, c_size_t, c_ssize_t, c_void_p

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
libc.mmap.restype = c_void_p
libc.munmap.argtypes = [c_void_p, c_size_t]
libc.madvise.argtypes = [c_void_p, c_size_t, c_int]
libc.pread.argtypes = [c_int, c_void_p, c_size_t, c_long]
libc.pread.restype = c_ssize_t
libc.fdopen.restype = libc.open_memstream.restype = c_void_p

_SET_PARENT_DEATH_SIGNAL = 1
_CLOSE_ON_EXEC = 1


def die_with_parent(by: signal.Signals = signal.SIGKILL) -> None:
    libc.prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(by))


def memory_file() -> int:
    """A descriptor of a new file in memory. conda-forge's Pythons lack `os.memfd_create`."""
    descriptor: int = libc.memfd_create(b"batchjit", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
