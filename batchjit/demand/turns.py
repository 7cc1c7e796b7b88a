"""Take turns with other processes, so that what many of them miss together is compiled once."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterable, Iterator

from batchjit.cache.store import TURNS


@contextlib.contextmanager
def taken(cache: str | None, keys: Iterable[str]) -> Iterator[bool]:
    """Hold all the keys, or say that another process has one. Only for one thread at a time.

    Each is a lock of the kernel's on one byte of a file, so a killed process leaves none behind.
    Where there can be no lock, the worst that happens is a second compile.
    """
    with contextlib.ExitStack() as stack:
        free = True
        if cache:
            try:
                os.makedirs(os.path.dirname(f"{cache}/{TURNS}"), exist_ok=True)
                file = stack.enter_context(open(f"{cache}/{TURNS}", "ab"))
                # In one order, so that of two who want the same keys, one gets them.
                free = all(_lock(file.fileno(), key) for key in sorted(keys))
            except OSError:
                pass
        yield free


def _lock(descriptor: int, key: str) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(key[:15], 16))
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        raise
    return True
