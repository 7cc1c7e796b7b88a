"""The PCHs that exist, the heap that they need, and the ones that proved impossible.

All of this can outlive a build: in memory under `watch` and `jit`, and in the cache for any later
process. Which job makes or uses a PCH is `sharing.py`'s business.
"""

import enum
import itertools
import time
from collections.abc import Callable, Container

import anyio
from msgspec.structs import replace

from batchjit.cache.pchs import Kept, PchStore
from batchjit.run.hosts.host import Host
from batchjit.snapshot import Snapshot
from batchjit.text import GIB, MIB
from batchjit_workers import trap
from batchjit_workers.protocol import PchReport, Seal

# Address space, not memory. CUB needs about 300 MiB.
DEFAULT_HEAP = GIB
GUESSED_FILE_BYTES = 400 * MIB


def with_room_to_spare(heap_needed: int) -> int:
    return heap_needed * 5 // 4


class State(enum.Enum):
    # A worker is writing it.
    CREATING = enum.auto()
    # Jobs on its host can load it.
    READY = enum.auto()
    # It failed once. Its file is gone, and it is not tried again in this build.
    BROKEN = enum.auto()


class Pch:
    def __init__(self, host: Host, key: str, file: str, heap_bytes: int) -> None:
        self.host, self.key, self.file, self.heap_bytes = host, key, file, heap_bytes
        self.state = State.CREATING
        self.report = PchReport("refused", file_bytes=GUESSED_FILE_BYTES)
        self.users = 0
        self.used_at = time.monotonic()
        # Any other lies in its host's scratch folder.
        self.is_from_cache = False

    @property
    def scratch_bytes(self) -> int:
        return 0 if self.is_from_cache else self.report.file_bytes


class PchPool:
    def __init__(self, *, lasting: bool, open_ended: bool = False) -> None:
        """A lasting pool keeps its PCHs for the next build, so even one job makes one.

        In an open-ended one, that build may be of other modules, or have other values.
        """
        self.lasting, self.open_ended = lasting, open_ended
        self.heap_bytes = 0
        self.heap_needed = 0
        # By a group's key: why its PCH could not be made, or serves only some. None: no reason.
        self._verdicts: dict[str, PchReport | None] = {}
        self._pchs: dict[tuple[Host, str], Pch] = {}
        self._numbers = itertools.count()

    def refresh(self, snapshot: Snapshot, store: PchStore, least_heap: int) -> None:
        """Start a build: drop all that its files have outdated."""
        self._snapshot, self._store = snapshot, store
        self._in_cache: dict[str, Kept | None] = {}
        # Those that this build has put there.
        self.kept_keys: set[str] = set()
        self.heap_bytes = self.heap_bytes or least_heap
        self._verdicts = {k: each for k, each in self._verdicts.items() if self._is_current(each)}
        # NVRTC never looks at the headers again, so this check is all that keeps a PCH true.
        self.delete(
            lambda pch: (
                pch.state is not State.READY
                or pch.is_from_cache
                or not self._is_current(pch.report)
            )
        )

    def _is_current(self, report: PchReport | None) -> bool:
        return report is not None and not self._snapshot.differences(report.reads)

    def verdict(self, key: str) -> PchReport | None:
        if key not in self._verdicts:
            noted = self._store.note("verdict", key, PchReport)
            self._verdicts[key] = noted if self._is_current(noted) else None
        return self._verdicts[key]

    def add_verdict(self, key: str, report: PchReport) -> None:
        self._verdicts[key] = report
        errors = [each.message for each in report.diagnostics if each.severity == "error"]
        # Any other error could be the machine's, and pass.
        if not errors or any(map(trap.is_its_error, errors)):
            self._store.put_note("verdict", key, report)

    def exists(self, key: str) -> bool:
        return any(pch.key == key for pch in self.alive()) or bool(self._kept(key))

    def _kept(self, key: str) -> Kept | None:
        if key not in self._in_cache:
            self._in_cache[key] = self._store.find(key, self._snapshot)
        return self._in_cache[key]

    def get(self, host: Host, key: str) -> Pch | None:
        if (host, key) not in self._pchs and host.is_local and (kept := self._kept(key)):
            heap_bytes = max(self.heap_bytes, with_room_to_spare(kept.report.heap_needed))
            pch = Pch(host, key, kept.path, min(heap_bytes, host.room.heap_bytes))
            pch.state, pch.report, pch.is_from_cache = State.READY, kept.report, True
            self._pchs[host, key] = pch
        return self._pchs.get((host, key))

    def alive(self) -> list[Pch]:
        return [pch for pch in self._pchs.values() if pch.state is not State.BROKEN]

    def add(self, host: Host, key: str, wanted: Container[Pch]) -> Pch:
        """Name a new PCH. If the disk is short, the least recently used unwanted ones go."""
        held = [pch for pch in self.alive() if pch.host is host]
        total = sum(pch.scratch_bytes for pch in held) + GUESSED_FILE_BYTES
        spare = set()
        for pch in sorted(held, key=lambda each: each.used_at):
            if total > host.room.pch_bytes and pch not in wanted:
                total -= pch.scratch_bytes
                spare.add(pch)
        self.delete(lambda pch: pch in spare)
        file = f"{next(self._numbers)}-{key[:16]}.pch"
        self._pchs[host, key] = Pch(host, key, file, min(self.heap_bytes, host.room.heap_bytes))
        return self._pchs[host, key]

    def take(self, pch: Pch) -> None:
        pch.users += 1
        pch.used_at = time.monotonic()

    def created(self, pch: Pch, report: PchReport) -> bool:
        """Learn how a creation went. False if the PCH was dropped in the meantime."""
        pch.report = report
        self.heap_needed = max(self.heap_needed, report.heap_needed)
        is_wanted = self._pchs.get((pch.host, pch.key)) is pch
        if is_wanted and report.status == "created":
            pch.state = State.READY
        return is_wanted

    def can_keep(self, host: Host) -> bool:
        return host.is_local and bool(self._store.size_cap)

    async def keep(self, pch: Pch, seal: Seal) -> None:
        """Put a PCH into the cache. From now on, each load of it is checked against its seal."""
        pch.report = replace(pch.report, seal=seal)
        file = pch.host.pch_path(pch.file)
        if await anyio.to_thread.run_sync(self._store.keep, pch.key, file, pch.report):
            self.kept_keys.add(pch.key)

    def release(self, pch: Pch, *, sound: bool) -> None:
        pch.users -= 1
        if sound:
            return
        pch.state = State.BROKEN
        if not pch.is_from_cache:
            pch.host.delete_pch(pch.file)
        elif self._in_cache.get(pch.key):
            # A new one can take its place.
            self._in_cache[pch.key] = None
            self._store.discard(pch.file)
            self.delete(lambda each: each is pch)

    def grow(self) -> None:
        """Generously, because a new heap may lie elsewhere, which voids the PCHs made so far."""
        self.heap_bytes = max(DEFAULT_HEAP, 2 * self.heap_needed)
        self.delete(lambda pch: True)

    def forget(self, host: Host) -> None:
        self.delete(lambda pch: pch.host is host)

    def delete(self, picks: Callable[[Pch], bool]) -> None:
        """From this process. What is in the cache stays there."""
        for pch in list(filter(picks, self._pchs.values())):
            del self._pchs[pch.host, pch.key]
            if not pch.is_from_cache:
                pch.host.delete_pch(pch.file)
