"""Which job of a batch makes a PCH, which ones use it, and which do better without.

Take 16 variants of a CUB kernel on four cores. The first job creates the PCH, which takes as long
as a plain compile, so the other three cores compile plain meanwhile. The remaining twelve use the
PCH. It also goes into the cache, where all 16 jobs of the next build find it.

A PCH is only ever an optimization, so every doubt here is settled by compiling plain.
"""

import contextlib
import enum
import functools
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Container, Hashable
from typing import NamedTuple

from msgspec.structs import replace

from batchjit.cache.pchs import PchStore
from batchjit.events import PchSummary
from batchjit.plan.jobs.base import Job
from batchjit.run.hosts.host import Host
from batchjit.run.hosts.server import WorkerDied
from batchjit.run.pch import groups
from batchjit.run.pch.groups import Family, Group, Grouping
from batchjit.run.pch.losses import Losses
from batchjit.run.pch.pool import GUESSED_FILE_BYTES, Pch, PchPool, State
from batchjit.run.pch.recurring import Outlook, Wish
from batchjit.run.progress import PchUse
from batchjit.run.scheduler import Rank
from batchjit.snapshot import Snapshot
from batchjit_workers.protocol import (
    Compile,
    Diagnostic,
    Fault,
    PchReport,
    Prefix,
    Reads,
    Reply,
    Request,
    Unfinished,
)

# Creating a PCH takes about as long as a plain compile. A plain one that starts early ends with
# it, and one that starts later than this holds a core that could be using it.
_WAITING_PAYS_AFTER_SECONDS = 0.3
# A PCH is made on one more node only if each core that has it would get this many more jobs.
_BACKLOG_PER_CORE = 6
_UNTRIED_SECONDS = 100
# With a PCH the rest of a compile is up to a tenth slower, so it must hold that share of the heap.
_LEAST_SHARE = 0.1


class Way(enum.Enum):
    # The job parses its headers itself.
    PLAIN = enum.auto()
    # It writes its group's PCH on this host, and then uses it.
    CREATE = enum.auto()
    # It loads the PCH that is there.
    USE = enum.auto()
    # It parses its headers itself, and the PCH is made beside the batch, for later ones.
    PUT_OFF = enum.auto()


class Attempt(NamedTuple):
    """What came of sharing. With no reply, the job must still run on its own."""

    reply: Reply | None = None
    # What the shared work read, which counts for this job too.
    reads: tuple[Reads, ...] = ()
    pch: PchUse | None = None
    # Spent on the way, beyond what the reply accounts for.
    seconds: float = 0.0
    peak_bytes: int = 0
    lost_workers: int = 0
    # Why the compile did not work with the PCH.
    obstacle: Diagnostic | None = None


Shortcut = Callable[[Request, float | None, Callable[[], None]], Awaitable[Attempt]]
"""Takes the job's request, its timeout, and what to call when other jobs' offers change."""


class Sharing:
    """For each job the runner calls `queue` and `offer`, and then `skip`, or `begin` and `end`."""

    def __init__(
        self,
        pool: PchPool,
        store: PchStore,
        snapshot: Snapshot,
        families: list[Family],
        pending: Container[Job],
        counts: PchSummary,
        *,
        enabled: bool,
        is_awaited: bool = False,
        put_off: Callable[[Wish], None] | None = None,
    ) -> None:
        """The last two are as in the batch's `Later`."""
        self._pool, self._store, self._snapshot, self._counts = pool, store, snapshot, counts
        self._enabled, self._is_awaited, self._put_off = enabled, is_awaited, put_off
        self._family: dict[Job, Family] = {job: each for each in families for job in each.jobs}
        # The jobs that have not begun.
        self._waiting = Counter(family for job, family in self._family.items() if job in pending)
        self._group: dict[Family, Group] = {}
        self._seconds_with_pch: dict[Family, float] = {}
        self._creators: dict[Pch, int] = {}
        self.losses = Losses()
        singles = self._waiting if pool.lasting or store.size_cap else ()
        self._grouping = Grouping(pool.verdict, singles=singles, open_ended=pool.open_ended)
        self._outlook = Outlook(pool, store, snapshot, self._grouping, is_awaited=is_awaited)
        self._form(families if enabled else [])
        keys = {group.key for group in self._group.values()}
        pool.delete(lambda pch: pch.key not in keys and not pool.open_ended)

    def queue(self, job: Job) -> Hashable:
        """Equal for jobs that get the same offers, and None for one that shares nothing."""
        return self._family.get(job)

    def offer(
        self, job: Job, host: Host, seconds: float, *, measured: bool
    ) -> tuple[Rank, float | None] | None:
        """The rank and the weight of starting the job on that host now. None: it should wait."""
        family = self._family.get(job)
        if not family:
            return Rank.NORMAL, None
        choice = self._choose(family, host)
        if choice is None:
            return None
        rank, way = choice
        if way is Way.CREATE:
            return rank, self._waiting_in(self._group[family]) * seconds
        if way is Way.USE and not measured:
            # With no history, each source is tried early, so that the short ones can go last.
            untried = _UNTRIED_SECONDS * self._waiting[family] / len(family.jobs)
            return rank, self._seconds_with_pch.get(family) or untried
        return rank, None

    def skip(self, job: Job) -> None:
        """The job will not run through a PCH."""
        if family := self._family.get(job):
            self._waiting[family] -= 1
            self._tidy(self._group.get(family))

    def begin(self, job: Job, host: Host) -> Shortcut | None:
        """Take up the offer just made. None: the job runs on its own."""
        family = self._family.get(job)
        choice = self._choose(family, host) if family else None
        if family and choice and choice[1] is Way.PUT_OFF and self._put_off:
            self._put_off(self._outlook.wish(self._group[family], family))
        if not family or not choice or choice[1] in (Way.PLAIN, Way.PUT_OFF):
            self.skip(job)
            return None
        self._waiting[family] -= 1
        group = self._group[family]
        pch = self._pool.get(host, group.key)
        if not pch:
            pch = self._pool.add(host, group.key, self._wanted(host))
            self._creators[pch] = job.id
        self._pool.take(pch)
        self._counts.heap_bytes = pch.heap_bytes
        return functools.partial(self._attempt, family, group, pch, choice[1])

    def end(self, job: Job, attempt: Attempt, reply: Reply) -> None:
        """Learn from a job that ran. `reply` is the attempt's, or else the plain compile's."""
        family = self._family.get(job)
        if not family or not reply.image or not self._enabled or not family.uses_pch:
            return
        group, obstacles = self._group.get(family), self._grouping.obstacles
        has_created = bool(attempt.pch and attempt.pch.created)
        self._outlook.leave_note(family, (*attempt.reads, reply.reads), has_created=has_created)
        if attempt.obstacle:
            # The source's other compiles would most likely pay twice too.
            obstacles[family] = attempt.obstacle
            self._leave(family)
        # A job that merely did not wait for its PCH has parsed headers that are no loss.
        if attempt.reply or not group or family in obstacles:
            self.losses.add(job, family, reply, obstacles.get(family))

    def _form(self, families: list[Family]) -> None:
        for family in families:
            self._group.pop(family, None)
        heavy = self._grouping.form(families)
        placed = {family for group in heavy for family in group.families}
        rest = [each for each in families if each not in placed and self._waiting[each]]
        for whole in heavy + self._grouping.form_light(rest):
            waiting = self._waiting_in(whole)
            worth_asking = self._store.size_cap and waiting
            for group in self._outlook.groups_for(whole, waiting) if worth_asking else [whole]:
                self._group.update(dict.fromkeys(group.families, group))

    def _leave(self, family: Family) -> None:
        """Its remaining jobs compile plain."""
        if group := self._group.pop(family, None):
            group.families.remove(family)
            self._tidy(group)

    def _waiting_in(self, group: Group) -> int:
        return sum(self._waiting[family] for family in group.families)

    def _wanted(self, host: Host) -> list[Pch]:
        keys = {group.key for family, group in self._group.items() if self._waiting[family]}
        held = [pch for pch in self._pool.alive() if pch.host is host]
        return [pch for pch in held if pch.users or pch.key in keys]

    def _choose(self, family: Family, host: Host) -> tuple[Rank, Way] | None:
        group = self._group.get(family)
        if group is None:
            return Rank.NORMAL, Way.PLAIN
        if pch := self._pool.get(host, group.key):
            if pch.state is not State.CREATING:
                usable = pch.state is State.READY and groups.serves(pch.report, family)
                return Rank.NORMAL, Way.USE if usable else Way.PLAIN
            early = time.monotonic() - pch.used_at < _WAITING_PAYS_AFTER_SECONDS
            return (Rank.FILLER, Way.PLAIN) if early else None
        holders = [pch.host for pch in self._pool.alive() if pch.key == group.key]
        waiting = self._waiting_in(group)
        if holders and waiting < _BACKLOG_PER_CORE * sum(each.cores for each in holders):
            return Rank.LAST_RESORT, Way.PLAIN
        # If every job that is left can start now, none would be there to use it.
        room = min(host.cores - host.running, host.memory // GUESSED_FILE_BYTES)
        few = waiting <= room and sum(self._waiting[each] for each in self._group) <= room
        is_repaid = waiting >= group.least_jobs and not few
        if not is_repaid and (way := self._for_later(group, host)) is not Way.CREATE:
            return Rank.NORMAL, way
        busy = sum(pch.scratch_bytes for pch in self._wanted(host))
        if busy + GUESSED_FILE_BYTES > host.room.pch_bytes:
            if not busy:
                self._grouping.obstacles[family] = _no_room(family)
            return Rank.FILLER if busy else Rank.NORMAL, Way.PLAIN
        return Rank.FILLER if holders else Rank.URGENT, Way.CREATE

    def _for_later(self, group: Group, host: Host) -> Way:
        """What to do about a PCH that this batch would not repay."""
        is_awaited = self._is_awaited and host.is_local and group not in self._outlook.unkept
        if is_awaited and self._put_off:
            return Way.PUT_OFF
        is_expected = group in self._outlook.recurring and host.is_local
        return Way.CREATE if is_expected or (self._pool.lasting and not is_awaited) else Way.PLAIN

    async def _attempt(
        self,
        family: Family,
        group: Group,
        pch: Pch,
        way: Way,
        request: Request,
        timeout: float | None,
        reconsider: Callable[[], None],
    ) -> Attempt:
        assert isinstance(request, Compile)
        prefix = Prefix(
            file=pch.file,
            heap_bytes=pch.heap_bytes,
            create=False,
            ends=tuple(step.end for step in family.steps[: group.depth]),
            trapped=group.trapped,
            optional=group.optional,
        )
        spent, sound = Attempt(), False
        try:
            if way is Way.CREATE:
                creating = replace(request, prefix=replace(prefix, create=True))
                creation = await self._create(group, pch, creating, timeout)
                reconsider()
                spent = Attempt(seconds=creation.seconds, peak_bytes=creation.peak_bytes)
                if pch.state is not State.READY:
                    return spent
            # From here on a cancel is no fault of the PCH, which `watch` wants for the next build.
            sound = True
            if not groups.serves(pch.report, family):
                return spent
            try:
                reply = await self._use(
                    family, group, pch, replace(request, prefix=prefix), timeout
                )
            except WorkerDied:
                sound = False
                return spent._replace(lost_workers=1)
            sound = reply.pch is not None and reply.pch.status != "refused"
        finally:
            self._pool.release(pch, sound=sound)
            self._tidy(group)

        # The PCH stood in for its headers' warnings, and for the names that they asked for.
        own_reads = family.siblings(group.depth) | reply.reads
        twin = groups.read_twice(pch.report.reads, reply.reads, self._snapshot)
        if isinstance(reply.outcome, Unfinished | Fault) or twin:
            obstacle = twin or (reply.pch.why if reply.pch else None)
            return spent._replace(seconds=spent.seconds + reply.seconds, obstacle=obstacle)
        self._seconds_with_pch[family] = reply.seconds
        self._counts.used += 1
        said = pch.report.diagnostics + reply.diagnostics if reply.image else ()
        whole = replace(reply, diagnostics=said, reads=own_reads)
        use = PchUse(way is Way.CREATE, self._creators.get(pch), pch.report.heap_needed)
        return spent._replace(reply=whole, reads=(pch.report.reads,), pch=use)

    async def _create(
        self, group: Group, pch: Pch, request: Compile, timeout: float | None
    ) -> Reply:
        """Whatever goes wrong here, the job goes on plain."""
        reply = Reply(Fault())
        with contextlib.suppress(WorkerDied, TimeoutError):
            reply = await pch.host.run(request, timeout)
        report = reply.pch
        if not report or not self._pool.created(pch, report):
            return reply
        if report.status == "created":
            self._counts.created += 1
            if (report.tested or report.source) and not self._pool.verdict(group.key):
                self._pool.add_verdict(group.key, report)
                self._form(group.families)
        elif report.status == "dependent":
            self._pool.add_verdict(group.key, report)
            self._pool.delete(lambda each: each.key == group.key)
            self._form(group.families)
        elif report.status == "exhausted" and not self._counts.resized:
            self._pool.grow()
            self._counts.resized += 1
            self._counts.heap_bytes = self._pool.heap_bytes
        else:
            self._grouping.obstacles.update((each, _no_room(each)) for each in group.families)
        return reply

    async def _use(
        self, family: Family, group: Group, pch: Pch, request: Compile, timeout: float | None
    ) -> Reply:
        assert request.prefix
        held = tuple(name for name, state in pch.report.reads.items() if state)
        prefix = replace(
            request.prefix,
            headers=held if request.members else (),
            file_bytes=pch.report.file_bytes,
            seal=pch.report.seal,
            wants_seal=self._pool.can_keep(pch.host),
        )
        reply = await pch.host.run(replace(request, prefix=prefix), timeout)
        report = reply.pch
        if not report or report.status != "used":
            return reply
        if pch.report.seal and reply.image and report.seal != pch.report.seal:
            # It went into the cache, where anything may happen to it, while this job loaded it.
            return Reply(Unfinished(), pch=PchReport("refused"), seconds=reply.seconds)
        if pch.report.heap_needed < _LEAST_SHARE * report.heap_needed:
            # So it will be for the other sources that have more headers to come.
            for each in [family, *(f for f in group.families if f.includes_more(group.depth))]:
                self._leave(each)
        elif report.seal and not pch.report.seal:
            await self._pool.keep(pch, report.seal)
        return reply

    def _tidy(self, group: Group | None) -> None:
        """Delete a group's PCHs once its jobs are done."""
        if group and not self._pool.lasting and not self._waiting_in(group):
            self._pool.delete(lambda pch: pch.key == group.key and not pch.users)


def _no_room(family: Family) -> Diagnostic:
    reason = "none could be made; give $TMPDIR more room, raise `ulimit -v`, or set `pch = false`"
    return Diagnostic("remark", reason, family.recipe.source, 1)
