# From batchjit. A build replaces its copies of this file, so do not edit those.
"""BATCHJIT_RECORD: note what a program asks for that the manifest does not list."""

from __future__ import annotations

import json
import os
import time
import warnings

FORMAT = 1
# The lock is held for a moment, unless its holder was paused just then.
_LOCK_SECONDS = 2


def record(library: str, module: str, variant: dict[str, str], kernel: str | None = None) -> None:
    path = os.environ.get("BATCHJIT_RECORD")
    if not path:
        return
    fields = {"format": FORMAT, "library": library, "module": module, "variant": variant}
    line = json.dumps(fields | ({"kernel": kernel} if kernel else {})).encode()
    try:
        _append(os.path.expanduser(path), line)
    except OSError as error:
        # The program has its kernel, and should not stop for want of a note.
        warnings.warn(f"BATCHJIT_RECORD: cannot write {path}: {error.strerror}", stacklevel=2)


def _append(path: str, line: bytes) -> None:
    import fcntl

    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "ab+", buffering=0) as file:
        is_locked = _lock(file.fileno())
        try:
            file.seek(0)
            held = file.read()
            if line in held:
                return
            rest = (b"\n" if held[-1:] not in b"\n" else b"") + line + b"\n"
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                # A full disk may have taken part of it. Without the lock, others' lines may follow.
                if is_locked:
                    file.truncate(len(held))
                raise
        finally:
            # Closing is not enough, if another thread has forked meanwhile.
            if is_locked:
                fcntl.flock(file, fcntl.LOCK_UN)


def _lock(descriptor: int) -> bool:
    """Without the lock, the worst that happens is that a line is there twice."""
    import fcntl

    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.005)
        except OSError:  # This file system has no locks.
            break
        else:
            return True
    return False
