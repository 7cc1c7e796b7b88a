# From batchjit. A build replaces its copies of this file, so do not edit those.
"""BATCHJIT_RECORD: note what a program asks for that the manifest does not list."""

from __future__ import annotations

import json
import os
import warnings

FORMAT = 1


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
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            file.seek(0)
            held = file.read()
            if line not in held:
                file.write((b"\n" if held[-1:] not in b"\n" else b"") + line + b"\n")
        finally:
            # Closing is not enough, if another thread has forked meanwhile.
            fcntl.flock(file, fcntl.LOCK_UN)
