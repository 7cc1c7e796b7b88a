"""The precompiled headers (PCHs) that the local cache keeps from one build to the next.

They have a folder and a cap of their own, and never go to a remote cache. A PCH is current under
the same rule as a result: every name that its creation asked for is still as it was then.

    KEY.STATE.pch    NVRTC's file, and then its `PchReport`. STATE stands for the headers' contents
    KEY.KIND         a note, such as why no PCH could be made, or nvcc's tracer. It only saves time

Each file ends in its record, with a checksum, and then the size of those two. A PCH is an image of
memory, so only files that no other user can have written are read. The worker that loads one checks
the rest of its bytes against the `Seal` in the report.
"""

import contextlib
import functools
import os
import re
import shutil
import struct
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import msgspec

from batchjit.cache import eviction, store
from batchjit.plan.jobs.base import key_of
from batchjit.snapshot import Snapshot
from batchjit_workers.files import open_private
from batchjit_workers.protocol import PchReport

T = TypeVar("T")

# Raise this too when a PCH that passed the worker's checks would now fail them.
FORMAT = "batchjit-pch-v1"

_FILE = re.compile(
    rf"[0-9a-f]{{32}}\.(?:[0-9a-f]{{16}}\.pch|verdict|seen|tracer){eviction.TEMPORARY}"
)
_RECORD_SIZE = struct.Struct("<I")


class Kept(NamedTuple):
    path: str
    report: PchReport


class PchStore:
    def __init__(
        self,
        cache_dir: str | None,
        size_cap: int,
        warn: Callable[[str], None],
        compiler: Callable[[], str] = str,
    ) -> None:
        """With no folder, or a cap of 0, builds neither find nor keep anything here.

        `compiler` gives its identity, and is called only once there is a file to read or to write.
        """
        self.size_cap = size_cap if cache_dir else 0
        self._folder, self._warn, self._compiler = f"{cache_dir}/{FORMAT}", warn, compiler
        self._has_any = bool(self.size_cap) and os.path.isdir(self._folder)

    def find(self, key: str, snapshot: Snapshot) -> Kept | None:
        for path in self._pchs_by_stem.get(self._stem(key), ()) if self._has_any else ():
            report = self._read(path, PchReport)
            if report and report.seal and not snapshot.differences(report.reads):
                with contextlib.suppress(OSError):
                    os.utime(path)
                return Kept(path, report)
        return None

    def keep(self, key: str, file: str, report: PchReport) -> bool:
        """Take a PCH in, unless it is too large. `file` may become another name of the entry."""
        if fits := report.file_bytes < self.size_cap:
            self._write(f"{self._stem(key)}.{key_of(report.reads)[:16]}.pch", report, file)
        return fits

    def discard(self, path: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(path)

    def note(self, kind: str, key: str, shape: type[T]) -> T | None:
        if not self._has_any:
            return None
        return self._read(f"{self._folder}/{self._stem(key)}.{kind}", shape)

    def put_note(self, kind: str, key: str, value: object) -> None:
        if self.size_cap:
            self._write(f"{self._stem(key)}.{kind}", value)

    def files(self) -> list[eviction.File]:
        """The store's own files, and nothing else that may lie among them."""
        return list(eviction.files_in(self._folder, _FILE))

    def prune(self, size: int) -> eviction.Evicted:
        evicted = eviction.evict(self.files(), size)
        if not size:
            with contextlib.suppress(OSError):
                os.rmdir(self._folder)
        return evicted

    def _stem(self, key: str) -> str:
        # Users who share a cache cannot load each other's PCHs, so they must not replace them.
        return key_of(self._compiler(), key, os.geteuid())[:32]

    @functools.cached_property
    def _pchs_by_stem(self) -> dict[str, list[str]]:
        """As they were when this build first looked, the most recently used first."""
        found: dict[str, list[str]] = {}
        for path, _ in sorted(self.files(), key=lambda each: -each[1].st_mtime_ns):
            if path.endswith(".pch"):
                found.setdefault(os.path.basename(path).partition(".")[0], []).append(path)
        return found

    def _read(self, path: str, shape: type[T]) -> T | None:
        with open_private(path) as file, contextlib.suppress(OSError, struct.error):
            if file:
                file.seek(-_RECORD_SIZE.size, os.SEEK_END)
                (size,) = _RECORD_SIZE.unpack(file.read())
                file.seek(-_RECORD_SIZE.size - size, os.SEEK_END)
                record = store.unseal(FORMAT, os.path.basename(path), file.read(size))
                return store.decode(record, msgspec.msgpack.Decoder(shape))
        return None

    def _write(self, name: str, value: object, image: str | None = None) -> None:
        """The file appears whole or not at all."""
        path = f"{self._folder}/{name}"
        temporary = eviction.temporary_name(path)
        record = store.seal(FORMAT, name, msgspec.msgpack.encode(value))
        try:
            os.makedirs(self._folder, exist_ok=True)
            _start_file(temporary, image)
            with open(temporary, "r+b") as file:
                file.seek(0, os.SEEK_END)
                file.write(record + _RECORD_SIZE.pack(len(record)))
            os.replace(temporary, path)
            self.prune(self.size_cap)
        except OSError as error:
            self.discard(temporary)
            # It is no fault of the cache if the PCH went with its fork server.
            if cause := store.lasting_cause(error, self._folder):
                self._warn(f"cannot write to the cache in {os.path.dirname(self._folder)}: {cause}")


def _start_file(path: str, image: str | None) -> None:
    if image:
        # A copy takes as long as a compile with the PCH, so it is left for another file system.
        with contextlib.suppress(OSError):
            return os.link(image, path)
    os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    if image:
        shutil.copyfile(image, path)
