"""The life of each PCH: who creates it, who uses it, the heap's size and the disk that it takes.

A PCH is only ever an optimization, so every doubt here is settled by compiling plain.
"""

import itertools
import time
from typing import Literal, NamedTuple

from msgspec.structs import replace

from batchjit.events import PchSummary
from batchjit.plan.jobs.base import Job
from batchjit.run.hosts.host import Host
from batchjit.run.pch import groups
from batchjit.run.pch.groups import Family, Group
from batchjit.run.scheduler import Rank
from batchjit.snapshot import Snapshot
from batchjit.text import GIB, MIB
from batchjit_workers.protocol import PchReport, Prefix

# Address space, not memory. CUB needs about 300 MiB.
DEFAULT_HEAP = GIB
_GUESSED_FILE_BYTES = 400 * MIB
# Creating a PCH takes about as long as a plain compile. A plain one that starts early ends with
# it, and one that starts later than this holds a core that could be using it.
_WAITING_PAYS_AFTER_SECONDS = 0.3
# A PCH is made on one more node only if each core that has it would get this many more jobs.
_BACKLOG_PER_CORE = 6


class Pch:
    def __init__(self, host: Host, group: Group, file: str, heap_bytes: int, creator: int) -> None:
        self.host, self.key, self.file, self.heap_bytes = host, group.key, file, heap_bytes
        self.creator: int | None = creator
        self.state: Literal["creating", "ready", "broken"] = "creating"
        self.report = PchReport("refused", file_bytes=_GUESSED_FILE_BYTES)
        # The digest of its reads, once this build has stored them.
        self.stored_reads: str | None = None
        self.users = 0
        self.used_at = time.monotonic()


class Use(NamedTuple):
    pch: Pch
    group: Group
    family: Family
    prefix: Prefix


class PchPool:
    def __init__(self, *, lasting: bool) -> None:
        """A lasting pool keeps its PCHs for the next build, and so makes them for single jobs."""
        self._lasting = lasting
        self._pchs: dict[tuple[Host, str], Pch] = {}
        self._verdicts: dict[str, PchReport] = {}
        self._numbers = itertools.count()
        self._heap_bytes = 0
        self.heap_needed = 0

    def prepare(
        self, families: list[Family], snapshot: Snapshot, least_heap: int, counts: PchSummary
    ) -> None:
        """Start a build: group its jobs, and drop what its files have outdated."""
        self._counts = counts
        self._heap_bytes = self._heap_bytes or least_heap
        self._verdicts = {
            key: report
            for key, report in self._verdicts.items()
            if not snapshot.differences(report.reads)
        }
        self._groups = {group.key: group for group in self._form(families)}
        # NVRTC never looks at the headers again, so this check is all that keeps a PCH true.
        for pch in list(self._pchs.values()):
            pch.creator = pch.stored_reads = None
            usable = pch.state == "ready" and pch.key in self._groups
            if not usable or snapshot.differences(pch.report.reads):
                self._delete(pch)

    def _form(self, families: list[Family]) -> list[Group]:
        return groups.form(families, lambda g: self._verdicts.get(g.key), singles=self._lasting)

    def choose(self, family: Family, host: Host) -> tuple[Rank, str] | None:
        """How a family's next job would run on a host: "plain", "create" or "use". None: wait."""
        group = family.group
        if group is None:
            return Rank.NORMAL, "plain"
        if pch := self._pchs.get((host, group.key)):
            if pch.state != "creating":
                return Rank.NORMAL, "use" if pch.state == "ready" else "plain"
            early = time.monotonic() - pch.used_at < _WAITING_PAYS_AFTER_SECONDS
            return (Rank.FILLER, "plain") if early else None
        holders = [
            p.host for p in self._pchs.values() if p.key == group.key and p.state != "broken"
        ]
        waiting = group.waiting()
        if holders and waiting < _BACKLOG_PER_CORE * sum(each.cores for each in holders):
            return Rank.LAST_RESORT, "plain"
        # If every job that is left can start now, none would be there to use it.
        room = min(host.cores - host.running, host.memory // _GUESSED_FILE_BYTES)
        few = waiting <= room and sum(each.waiting() for each in self._groups.values()) <= room
        if (waiting < 2 or few) and not self._lasting:
            return Rank.NORMAL, "plain"
        held = [pch for pch in self._pchs.values() if pch.host is host and pch.state != "broken"]
        busy = sum(pch.report.file_bytes for pch in held if self._is_wanted(pch))
        if busy + _GUESSED_FILE_BYTES > host.pch_budget:
            return Rank.FILLER if busy else Rank.NORMAL, "plain"
        return Rank.FILLER if holders else Rank.URGENT, "create"

    def begin(self, job: Job, family: Family, host: Host) -> Use | None:
        choice = self.choose(family, host)
        family.waiting -= 1
        group = family.group
        if not group or not choice or choice[1] == "plain":
            self.tidy(family)
            return None
        heap = min(self._heap_bytes, host.heap_limit)
        if choice[1] == "create":
            self._make_room(host)
            file = f"{next(self._numbers)}-{group.key[:16]}.pch"
            self._pchs[host, group.key] = Pch(host, group, file, heap, job.id)
        pch = self._pchs[host, group.key]
        self._counts.heap_bytes = pch.heap_bytes
        pch.users += 1
        pch.used_at = time.monotonic()
        steps = family.steps[: group.depth]
        prefix = Prefix(
            file=pch.file,
            heap_bytes=pch.heap_bytes,
            create=choice[1] == "create",
            steps=tuple(step.text for step in steps),
            body_offset=steps[-1].end if steps else 0,
            trapped=group.trapped,
            optional=group.optional,
        )
        return Use(pch, group, family, prefix)

    def created(self, use: Use, report: PchReport | None) -> Use | None:
        """Learn how a creation went, and return how its job goes on. None: plain."""
        pch = use.pch
        if report:
            pch.report = report
            self.heap_needed = max(self.heap_needed, report.heap_needed)
        if report and self._pchs.get((pch.host, pch.key)) is pch:
            if report.status == "created":
                pch.state = "ready"
                self._counts.created += 1
                return use._replace(prefix=replace(use.prefix, create=False))
            if report.status in ("dependent", "tested"):
                self._verdicts[pch.key] = report
                for each in [each for each in self._pchs.values() if each.key == pch.key]:
                    self._delete(each)
                self._groups.update({each.key: each for each in self._form(use.group.families)})
            elif report.status == "exhausted" and not self._counts.resized:
                self._grow()
        self.finish(use, None)
        return None

    def finish(self, use: Use, report: PchReport | None) -> None:
        """A job is done with its PCH. Unless that was used, it is not tried again."""
        use.pch.users -= 1
        if not report or report.status != "used":
            use.pch.state = "broken"
            use.pch.host.delete_pch(use.pch.file)
        self.tidy(use.family)

    def _grow(self) -> None:
        # Once a build, and generously, because a new heap voids every PCH made with the old one.
        self._heap_bytes = max(DEFAULT_HEAP, 2 * self.heap_needed)
        self._counts.resized += 1
        self._counts.heap_bytes = self._heap_bytes
        for pch in list(self._pchs.values()):
            self._delete(pch)

    def tidy(self, family: Family) -> None:
        """Delete a group's PCHs once its jobs are done."""
        if family.group and not self._lasting and not family.group.waiting():
            for pch in list(self._pchs.values()):
                if pch.key == family.group.key and not pch.users:
                    self._delete(pch)

    def forget(self, host: Host) -> None:
        self._pchs = {key: pch for key, pch in self._pchs.items() if pch.host is not host}

    def _is_wanted(self, pch: Pch) -> bool:
        return bool(pch.users or self._groups[pch.key].waiting())

    def _make_room(self, host: Host) -> None:
        held = [pch for pch in self._pchs.values() if pch.host is host and pch.state != "broken"]
        total = sum(pch.report.file_bytes for pch in held) + _GUESSED_FILE_BYTES
        for pch in sorted(held, key=lambda each: each.used_at):
            if total > host.pch_budget and not self._is_wanted(pch):
                total -= pch.report.file_bytes
                self._delete(pch)

    def _delete(self, pch: Pch) -> None:
        del self._pchs[pch.host, pch.key]
        pch.host.delete_pch(pch.file)
