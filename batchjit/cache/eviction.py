"""List the files of a cache, and remove those that were used longest ago."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# A file is written under such a name, and then renamed.
TEMPORARY = r"(?:\.[0-9a-f]{12}\.tmp)?"
_ABANDONED_SECONDS = 3600

File = tuple[str, os.stat_result]


class Evicted(NamedTuple):
    files: int
    bytes: int
    bytes_left: int


def temporary_name(path: str) -> str:
    return f"{path}.{os.urandom(6).hex()}.tmp"


def listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def files_in(folder: str, names: re.Pattern[str]) -> Iterator[File]:
    for file in listing(folder):
        if names.fullmatch(file.name) and not file.is_dir(follow_symlinks=False):
            with contextlib.suppress(OSError):
                yield file.path, file.stat(follow_symlinks=False)


def total_bytes(files: Iterable[File]) -> int:
    return sum(status.st_size for _, status in files)


def evict(files: Iterable[File], size: int, headroom: float = 0.0) -> Evicted:
    """If they take more than `size`, go below it by the share `headroom`."""
    files = sorted(files, key=lambda each: each[1].st_mtime_ns)
    total = before = total_bytes(files)
    target = size * (1 - headroom) if total > size else size
    removed = 0
    for path, status in files:
        abandoned = path.endswith(".tmp") and time.time() - status.st_mtime > _ABANDONED_SECONDS
        if total > target or abandoned or not size:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            total -= status.st_size
            removed += 1
    return Evicted(removed, before - total, total)
