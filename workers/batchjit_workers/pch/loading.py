"""Bring a PCH file into the heap, and check the very bytes that go there.

The file has a *head*, which NVRTC reads through stdio, and then a *body*, the image of the heap,
which it maps piece by piece. A `Seal` has a checksum of each. It is taken in the PCH's first
use, so a PCH gets one only if this compiler does load it in that way.

Once a PCH has a seal, NVRTC gets a private copy of the checked head alone. Each piece of the
body is then read from the real file and hashed where it lands, and the last piece is refused
unless the sum is right. Whatever happens to the file meanwhile, nothing unchecked is used.
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator

import xxhash

from batchjit_workers.files import job_folder, open_private
from batchjit_workers.libc import libc
from batchjit_workers.libraries import placement
from batchjit_workers.protocol import Prefix, Seal


class Load:
    """One request's reading of one PCH."""

    def __init__(self, descriptor: int, path: str, head: bytes | None, prefix: Prefix) -> None:
        """NVRTC opens `path`. With no `head`, it ends where the first piece starts."""
        self.path, self.inode = path, os.stat(path).st_ino
        self._descriptor, self._head = descriptor, head
        self._file_bytes, self._expected = prefix.file_bytes, prefix.seal
        self._body = xxhash.xxh3_128()
        # Where the next piece must start. None once one did not.
        self._position: int | None = len(head or b"")

    def read_piece(self, address: int, size: int, offset: int) -> bool:
        """False if NVRTC must not go on with this PCH."""
        if self._head is None:
            self._head, self._position = os.pread(self._descriptor, offset, 0), offset
        elif self._position == self._file_bytes:
            # One request may take several compiles, each of which loads it.
            self._position, self._body = len(self._head), xxhash.xxh3_128()
        whole = libc.pread(self._descriptor, address, size, offset) == size
        self._body.update((ctypes.c_char * size).from_address(address))
        self._position = offset + size if whole and offset == self._position else None
        if not self._expected:
            return bool(whole)
        if self._position == self._file_bytes and self._body.digest() != self._expected.body:
            self._position = None
        return self._position is not None

    def seal(self, libraries: tuple[int, ...]) -> Seal | None:
        """Of what was loaded, if that was the whole file, once and in order."""
        if self._head is None or self._position != self._file_bytes:
            return None
        sums = xxhash.xxh3_128_digest(self._head), self._body.digest()
        return Seal(libraries, len(self._head), *sums)


@contextlib.contextmanager
def opened(path: str, prefix: Prefix) -> Iterator[Load | None]:
    """None if the PCH is gone, if others could have written it, or if its seal does not fit."""
    seal = prefix.seal
    with open_private(path) as file:
        if not file or not seal:
            yield Load(file.fileno(), path, None, prefix) if file else None
            return
        head = file.read(seal.head_bytes)
        if (xxhash.xxh3_128_digest(head), placement.addresses()) != (seal.head, seal.libraries):
            yield None
            return
        os.makedirs(job_folder(os.getpid()), exist_ok=True)
        with open(f"{job_folder(os.getpid())}/head.pch", "wb") as copy:
            copy.write(head)
        try:
            yield Load(file.fileno(), copy.name, head, prefix)
        finally:
            os.unlink(copy.name)
