"""The local store: checksummed files, written atomically and evicted least recently used first.

No locks are needed. An entry appears by rename, so a reader sees all of it or none, and whatever
else happens to it (damage, eviction by another build) makes it a miss.
"""

import contextlib
import hashlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from batchjit.cache import eviction
from batchjit.text import MIB

T = TypeVar("T")

FORMAT = "batchjit-v1"
# The file at which the processes that compile on demand take turns.
TURNS = f"{FORMAT}/turns"
# The launcher's counts. Another layout needs another name.
CALLS = f"{FORMAT}/calls-1.json"

_SHELF = re.compile(r"[0-9a-f]{2}")
_ENTRY = re.compile(
    r"[0-9a-f]{62}\.(?:result|reads|blob|toolchain|history|fatbin|codes)" + eviction.TEMPORARY
)
_CHECKSUM_BYTES = 32
_LEDGER_STEP = 16 * MIB
_LEDGER_LINES = 1000
# Marking an entry as used is a write, so one that was marked this recently is left alone.
_RECENT_SECONDS = 600


def entry_name(kind: str, key: str) -> str:
    return f"{FORMAT}/{key[:2]}/{key[2:]}.{kind}"


def _checksum(kind: str, key: str, payload: bytes | memoryview) -> bytes:
    # The name is covered too, so an entry under the wrong name counts as damaged.
    checksum = hashlib.sha256(entry_name(kind, key).encode())
    checksum.update(payload)
    return checksum.digest()


def seal(kind: str, key: str, payload: bytes) -> bytes:
    return _checksum(kind, key, payload) + payload


def unseal(kind: str, key: str, data: bytes) -> bytes | None:
    payload = data[_CHECKSUM_BYTES:]
    return payload if data[:_CHECKSUM_BYTES] == _checksum(kind, key, payload) else None


def decode(payload: bytes | None, decoder: msgspec.msgpack.Decoder[T]) -> T | None:
    try:
        return None if payload is None else decoder.decode(payload)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def lasting_cause(error: OSError, folder: str) -> str | None:
    """Why a write into a folder failed. None if only a file went missing, as by `cache clear`."""
    for each in (Path(folder), *Path(folder).parents):
        if os.path.islink(each) and not os.path.exists(each):
            return f"{each} is a link to {os.readlink(each)}, which is missing; make that folder"
    if not isinstance(error, FileNotFoundError):
        return error.strerror
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as again:
        return again.strerror
    return None


class Store:
    def __init__(
        self,
        folder: str | None,
        size_cap: int,
        warn: Callable[[str], None],
        *,
        frozen: bool = False,
    ) -> None:
        """With no folder, the store holds nothing. A frozen one is only read."""
        self.folder = folder
        self._size_cap = size_cap
        self._warn = warn
        self._writable = folder is not None and not frozen
        # The keys that this process has marked as used, because nobody had done so recently.
        self.newly_marked: set[str] = set()
        self._uncounted = 0
        self._counting = threading.Lock()

    def get(self, kind: str, key: str) -> bytes | None:
        if self.folder is None:
            return None
        try:
            descriptor = os.open(f"{self.folder}/{entry_name(kind, key)}", os.O_RDONLY)
        except OSError:
            return None
        try:
            data = os.read(descriptor, 1 << 14)
            if len(data) == 1 << 14:
                with open(descriptor, "rb", closefd=False) as file:
                    data += file.read()
            if abs(time.time() - os.fstat(descriptor).st_mtime) > _RECENT_SECONDS:
                self._mark_used(descriptor)
                self.newly_marked.add(key)
        except OSError:
            return None
        finally:
            os.close(descriptor)
        return unseal(kind, key, data)

    def path(self, kind: str, key: str) -> str | None:
        """For a file that the loader writes, with no checksum, and that the store only evicts."""
        return self.folder and f"{self.folder}/{entry_name(kind, key)}"

    def load(self, kind: str, key: str, decoder: msgspec.msgpack.Decoder[T]) -> T | None:
        return decode(self.get(kind, key), decoder)

    def touch(self, kind: str, key: str) -> None:
        self._mark_used(f"{self.folder}/{entry_name(kind, key)}")

    def _mark_used(self, file: int | str) -> None:
        if self._writable:
            with contextlib.suppress(OSError):
                os.utime(file)

    def put(self, kind: str, key: str, payload: bytes) -> None:
        if not self._writable:
            return
        path = f"{self.folder}/{entry_name(kind, key)}"
        temporary = eviction.temporary_name(path)
        try:
            try:
                file = open(temporary, "xb", buffering=0)  # noqa: SIM115
            except FileNotFoundError:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                file = open(temporary, "xb", buffering=0)  # noqa: SIM115
            with file:
                rest = memoryview(seal(kind, key, payload))
                while rest:
                    rest = rest[file.write(rest) :]
            os.replace(temporary, path)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            if cause := lasting_cause(error, os.path.dirname(path)):
                self._warn(f"cannot write to the cache in {self.folder}: {cause}")
            return
        with self._counting:
            self._uncounted += len(payload) + _CHECKSUM_BYTES
        if self._uncounted > _LEDGER_STEP:
            self.settle()

    def save(self, kind: str, key: str, value: object) -> None:
        self.put(kind, key, msgspec.msgpack.encode(value))

    def settle(self) -> None:
        """Add what was written to the ledger, and evict if the total is over the cap.

        The ledger spares each build a walk over the whole store. It can only be a little off,
        and each prune rewrites it from the files.
        """
        with self._counting:
            written, self._uncounted = self._uncounted, 0
        if not written:
            return
        with contextlib.suppress(OSError), open(self._ledger(), "ab+", buffering=0) as ledger:
            ledger.write(b"%d\n" % written)
            ledger.seek(0)
            lines = ledger.read().split()
            sound = len(lines) < _LEDGER_LINES and all(map(bytes.isdigit, lines))
            if not sound or sum(map(int, lines)) > self._size_cap:
                self.prune(self._size_cap, headroom=0.1)

    def _ledger(self) -> str:
        return f"{self.folder}/{FORMAT}/ledger"

    def is_empty(self) -> bool:
        return self.folder is None or not self._shelves()

    def _shelves(self) -> list[str]:
        folders = eviction.listing(f"{self.folder}/{FORMAT}")
        return [
            each.path
            for each in folders
            if _SHELF.fullmatch(each.name) and each.is_dir(follow_symlinks=False)
        ]

    def files(self) -> Iterator[eviction.File]:
        """The store's own files, and nothing else that may lie among them."""
        for shelf in self._shelves():
            yield from eviction.files_in(shelf, _ENTRY)

    def prune(self, size: int, headroom: float = 0.0) -> eviction.Evicted:
        evicted = eviction.evict(self.files(), size, headroom)
        if evicted.files or evicted.bytes_left:
            with open(self._ledger(), "w") as ledger:
                ledger.write(f"{evicted.bytes_left}\n")
        return evicted

    def clear(self) -> eviction.Evicted:
        evicted = self.prune(0)
        for path in (self._ledger(), f"{self.folder}/{TURNS}", f"{self.folder}/{CALLS}"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        for folder in [*self._shelves(), f"{self.folder}/{FORMAT}"]:
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        return evicted
