"""How the launcher's calls have ended, for `cache stats`. Nothing else reads this."""

import contextlib
import fcntl
import os
from collections.abc import Iterable
from typing import Literal

import msgspec

from batchjit.cache.store import CALLS, Store
from batchjit_workers.files import read_file

Outcome = Literal["hit", "reused", "compiled", "passed_on"]
_MOST_REASONS = 50


class Calls(msgspec.Struct):
    hit: int = 0
    reused: int = 0
    compiled: int = 0
    passed_on: int = 0
    # How many were passed on for each reason.
    reasons: dict[str, int] = {}
    # What a build would have warned of. The launcher prints only what nvcc does.
    warnings: dict[str, int] = {}


def read(store: Store) -> Calls:
    try:
        return msgspec.json.decode(read_file(f"{store.folder}/{CALLS}") or b"", type=Calls)
    except msgspec.DecodeError:
        return Calls()


def count(store: Store, outcome: Outcome, reason: str, warnings: Iterable[str]) -> None:
    path = f"{store.folder}/{CALLS}"
    with contextlib.suppress(OSError, UnicodeError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            calls = read(store)
            setattr(calls, outcome, getattr(calls, outcome) + 1)
            _add(calls.reasons, filter(None, [reason]))
            _add(calls.warnings, warnings)
            data = msgspec.json.encode(calls)
            file.truncate(0)
            file.write(data)


def _add(counts: dict[str, int], texts: Iterable[str]) -> None:
    for text in texts:
        name = text if text in counts or len(counts) < _MOST_REASONS else "others"
        counts[name] = counts.get(name, 0) + 1
