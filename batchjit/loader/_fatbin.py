# From batchjit. A build replaces its copies of this file, so do not edit those.
"""A fatbin: its bytes, its file, its images, and the driver's copy of it."""

from __future__ import annotations

import contextlib
import os
import struct
import threading
import weakref
from pathlib import Path
from typing import Any

# After the file's own header, each image has one with its size, that of the image, and flags.
_HEADER_BYTES, _IMAGE = 16, struct.Struct("<4xIQ24xQ")
_COMPRESSED = 1 << 13 | 1 << 15
# Unloading waits for the GPU, which spoils a graph's capture. So no finalizer may do it.
_let_go: list[int] = []
# By their bytes' hash. None is ever closed, or its path would come to name another file.
_nameless: dict[bytes, int] = {}


class Fatbin:
    """A file's bytes and the driver's copy of them, which merged variants share."""

    def __init__(
        self,
        data: bytes,
        path: Path | None = None,
        cache_file: str | None = None,
        images: dict[str, bytes] | None = None,
        *,
        unloads: bool = False,
    ) -> None:
        """What was compiled on demand has no `path`, and gets a file only when one is asked for.

        It comes with its `images`. If it `unloads`, the driver's copy is let go with this object.
        """
        self.data, self.images, self._unloads = data, images or {}, unloads
        self.lock, self._code = threading.Lock(), None
        self._path, self._cache_file = path, cache_file
        self._unloading: weakref.finalize[..., Any] | None = None

    def code(self, cuda: Any) -> Any:
        """For one who holds the lock. One CUlibrary serves every device and context."""
        if self._code is None:
            from cuda.core import ObjectCode

            code = ObjectCode.from_fatbin(self.data)
            handle = code.handle  # This loads it. A failed load is not kept.
            self._code = code
            if self._unloads:
                # cuda.core never unloads a library.
                self._unloading = weakref.finalize(self, _let_go.append, int(handle))
                self._unloading.atexit = False
        return self._code

    def keep_loaded(self) -> None:
        """Something that we cannot follow holds its code: a graph, or cuda.core's `Kernel`."""
        self._unloads = False
        if self._unloading:
            self._unloading.detach()

    def unpacked(self, number: int) -> bytes | None:
        """An image, by its place in the file. None if it is compressed."""
        end = _HEADER_BYTES
        for _ in range(number + 1):
            header_bytes, size, flags = _IMAGE.unpack_from(self.data, end)
            end += header_bytes + size
        return None if flags & _COMPRESSED else self.data[end - size : end]

    def path(self) -> Path:
        """Not a named temporary file: among forks, no process knows that it is the last user."""
        if self._path:
            return self._path
        if self._cache_file:
            with contextlib.suppress(OSError):
                return _written(Path(self._cache_file), self.data)
        return Path(f"/proc/{os.getpid()}/fd/{_descriptor_of(self.data)}")


def unload_those_let_go(cuda: Any) -> None:
    with contextlib.suppress(IndexError):
        while True:
            cuda.cuLibraryUnload(_let_go.pop())


def _descriptor_of(data: bytes) -> int:
    import hashlib
    import tempfile

    key = hashlib.sha256(data).digest()
    if key not in _nameless:
        with tempfile.TemporaryFile() as file:
            file.write(data)
            file.flush()
            _nameless[key] = os.dup(file.fileno())
    return _nameless[key]


def _written(path: Path, data: bytes) -> Path:
    """Write a file of the cache's, or mark it as used. It may have been evicted since last time."""
    with contextlib.suppress(OSError):
        if path.read_bytes() == data:
            os.utime(path)
            return path
    path.parent.mkdir(parents=True, exist_ok=True)
    # Under such a name, the cache removes it if this process is killed.
    temporary = path.with_name(f"{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        temporary.write_bytes(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    return path
