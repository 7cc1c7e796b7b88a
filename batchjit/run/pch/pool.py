"""The PCHs that exist, the heap that they need, and the ones that proved impossible.

All of this can outlive a build. Which job makes or uses a PCH is `sharing.py`'s business.
"""

import enum
import itertools
import time
from collections.abc import Callable, Container

from batchjit.run.hosts.host import Host
from batchjit.snapshot import Snapshot
from batchjit.text import GIB, MIB
from batchjit_workers.protocol import PchReport

# Address space, not memory. CUB needs about 300 MiB.
DEFAULT_HEAP = GIB
GUESSED_FILE_BYTES = 400 * MIB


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


class PchPool:
    def __init__(self, *, lasting: bool, open_ended: bool = False) -> None:
        """A lasting pool keeps its PCHs for the next build, so even one job makes one.

        In an open-ended one, that build may be of other modules, or have other values.
        """
        self.lasting, self.open_ended = lasting, open_ended
        self.heap_bytes = 0
        self.heap_needed = 0
        # By a group's key: why its PCH could not be made.
        self.verdicts: dict[str, PchReport] = {}
        self._pchs: dict[tuple[Host, str], Pch] = {}
        self._numbers = itertools.count()

    def refresh(self, snapshot: Snapshot, least_heap: int) -> None:
        """Start a build: drop all that its files have outdated."""
        self.heap_bytes = self.heap_bytes or least_heap
        self.verdicts = {
            key: report
            for key, report in self.verdicts.items()
            if not snapshot.differences(report.reads)
        }
        # NVRTC never looks at the headers again, so this check is all that keeps a PCH true.
        self.delete(
            lambda pch: pch.state is not State.READY or bool(snapshot.differences(pch.report.reads))
        )

    def get(self, host: Host, key: str) -> Pch | None:
        return self._pchs.get((host, key))

    def alive(self) -> list[Pch]:
        return [pch for pch in self._pchs.values() if pch.state is not State.BROKEN]

    def add(self, host: Host, key: str, wanted: Container[Pch]) -> Pch:
        """Name a new PCH. If the disk is short, the least recently used unwanted ones go."""
        held = [pch for pch in self.alive() if pch.host is host]
        total = sum(pch.report.file_bytes for pch in held) + GUESSED_FILE_BYTES
        spare = set()
        for pch in sorted(held, key=lambda each: each.used_at):
            if total > host.room.pch_bytes and pch not in wanted:
                total -= pch.report.file_bytes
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
        if report.status == "created":
            pch.state = State.READY
        return self.get(pch.host, pch.key) is pch

    def release(self, pch: Pch, *, sound: bool) -> None:
        pch.users -= 1
        if not sound:
            pch.state = State.BROKEN
            pch.host.delete_pch(pch.file)

    def grow(self) -> None:
        """Generously, because a new heap voids every PCH that was made with the old one."""
        self.heap_bytes = max(DEFAULT_HEAP, 2 * self.heap_needed)
        self.delete(lambda pch: True)

    def forget(self, host: Host) -> None:
        self.delete(lambda pch: pch.host is host)

    def delete(self, picks: Callable[[Pch], bool]) -> None:
        for pch in list(filter(picks, self._pchs.values())):
            del self._pchs[pch.host, pch.key]
            pch.host.delete_pch(pch.file)
