"""Run jobs for the scheduler: make each request, survive a lost worker, and store the result."""

import contextlib
import functools
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable

import anyio
from msgspec.structs import replace

from batchjit.cache.history import History
from batchjit.cache.results import Results
from batchjit.plan.jobs.base import Job
from batchjit.run.hosts.host import Host
from batchjit.run.hosts.server import WorkerDied
from batchjit.run.pch.groups import Family
from batchjit.run.pch.pool import PchPool, Use
from batchjit.run.progress import Progress
from batchjit.run.scheduler import Lane, Machine, Offer, Rank
from batchjit.snapshot import Snapshot
from batchjit_workers import protocol
from batchjit_workers.protocol import Compile, Reads, Reply, Request

_UNTRIED_SECONDS = 100


class Runner:
    def __init__(
        self,
        results: Results,
        snapshot: Snapshot,
        history: History,
        progress: Progress,
        pchs: PchPool,
        families: list[Family],
        *,
        timeout: float | None,
        traced: bool,
    ) -> None:
        self._results, self._snapshot, self._history = results, snapshot, history
        self._progress, self._pchs = progress, pchs
        self._family: dict[Job, Family] = {job: each for each in families for job in each.jobs}
        self._timeout, self._traced = timeout, traced
        # Called for each result that is in the local cache, with whether it was just built.
        self.on_known: Callable[[Job, bool], None] = lambda job, fresh: None
        self.on_new_offers: Callable[[], None] = lambda: None
        # For each name that a compile saw otherwise than the snapshot has it: where that was.
        self.strays: dict[str, Host] = {}

    def needs(self, job: Job) -> Iterable[Job]:
        return job.needs

    def cost(self, job: Job) -> float:
        return self._history.seconds(job)

    def queue(self, job: Job) -> Hashable:
        return self._family.get(job) or job.kind

    def reuse(self, job: Job) -> bool:
        # Compiles were looked up before the scheduler started. The rest had no key until now.
        if job.recipe or not (self._results.find(job) and self._results.hold(job)):
            return False
        self.count_as_cached(job)
        self.on_known(job, False)
        return True

    def count_as_cached(self, job: Job) -> None:
        if family := self._family.get(job):
            family.waiting -= 1
            self._pchs.tidy(family)
        self._progress.cached(job, self._results.known[job])

    def offer(self, job: Job, machine: Machine) -> Offer | None:
        assert isinstance(machine, Host)
        if not machine.takes(job):
            return None
        family = self._family.get(job)
        choice = self._pchs.choose(family, machine) if family else (Rank.NORMAL, "plain")
        if choice is None:
            return None
        group = family.group if family and choice[1] == "create" else None
        weight = group.waiting() * self.cost(job) if group else None
        if family and choice[1] == "use" and not self._history.past(job):
            # With no history, each source is tried early, so that the short ones can go last.
            weight = family.seconds_with_pch or _UNTRIED_SECONDS * family.waiting / len(family.jobs)
        return Offer(choice[0], self._history.memory(job), weight)

    def start(self, job: Job, lane: Lane) -> Callable[[], Awaitable[bool]]:
        assert isinstance(lane.machine, Host)
        use = None
        if family := self._family.get(job):
            use = self._pchs.begin(job, family, lane.machine)
        return functools.partial(self._run, job, lane.machine, lane.number, use)

    async def _run(self, job: Job, host: Host, lane: int, use: Use | None) -> bool:
        self._progress.starting(job)
        started = time.monotonic()
        request, creation = job.request(self._results, self._snapshot.view), None
        if use and use.prefix.create:
            use, creation = await self._create_pch(host, request, use)
        try:
            reply = await self._ask(host, request, use)
        except TimeoutError:
            reply = protocol.failure(f"timed out after {self._timeout:g} s; raise --timeout")
        except WorkerDied as death:
            fix = "; if memory ran out, lower --max-memory" if "SIGKILL" in str(death) else ""
            reply = protocol.failure(f"the worker died twice; the second {death}{fix}")
        use = use if reply.pch else None

        lists: list[Reads | str] = []
        if job.recipe:
            lists = [reply.reads]
            if use:
                reply, lists = self._with_pch(reply, use)
            for name in self._snapshot.differences(reply.reads):
                self.strays[name] = host
            self._history.measure(job, reply.seconds, reply.peak_bytes)
        if reply.ok:
            keep = not reply.volatile and (self._traced or not job.recipe)
            result = self._results.record(job, reply, lists, keep=keep)
            for list_digest in result.reads:
                if not self._results.is_current(list_digest):
                    changed = self._snapshot.differences(self._results.reads(list_digest) or {})
                    self.strays.update(dict.fromkeys(changed, host))
            if keep:
                self.on_known(job, True)
        if creation:
            peak = max(reply.peak_bytes, creation.peak_bytes)
            reply = replace(reply, seconds=reply.seconds + creation.seconds, peak_bytes=peak)
        pch = (bool(creation), use.pch.creator, use.pch.report.heap_needed) if use else None
        self._progress.ran(job, reply, f"{host.name}:{lane}", started, pch)
        return reply.ok

    def _with_pch(self, reply: Reply, use: Use) -> tuple[Reply, list[Reads | str]]:
        """Add what the PCH stood in for: its headers' warnings, and the names that it asked for."""
        pch = use.pch
        use.family.seconds_with_pch = reply.seconds
        pch.stored_reads = pch.stored_reads or self._results.add_reads(pch.report.reads)
        whole = replace(reply, diagnostics=pch.report.diagnostics + reply.diagnostics)
        return whole, [pch.stored_reads, use.family.siblings(use.group.depth) | reply.reads]

    async def _create_pch(self, host: Host, request: Request, use: Use) -> tuple[Use | None, Reply]:
        """Whatever goes wrong here, the job goes on plain."""
        assert isinstance(request, Compile)
        reply = Reply(ok=False)
        try:
            with contextlib.suppress(WorkerDied, TimeoutError):
                reply = await host.run(replace(request, prefix=use.prefix), self._timeout)
        finally:
            ready = self._pchs.created(use, reply.pch)
            self.on_new_offers()
        return ready, reply

    async def _ask(self, host: Host, request: Request, use: Use | None) -> Reply:
        """A reply that has a PCH report is a success through that PCH."""
        lives, spent = 2, 0.0
        if use and isinstance(request, Compile):
            report = None
            try:
                reply = await host.run(replace(request, prefix=use.prefix), self._timeout)
                report, spent = reply.pch, reply.seconds
                if reply.ok:
                    return reply
            except WorkerDied:
                lives -= 1
            except anyio.get_cancelled_exc_class():
                # No fault of the PCH, which `watch` wants for the next build.
                report = protocol.PchReport("used")
                raise
            finally:
                self._pchs.finish(use, report)
        while True:
            try:
                reply = await host.run(request, self._timeout)
                return replace(reply, seconds=reply.seconds + spent) if spent else reply
            except WorkerDied:
                lives -= 1
                if not lives:
                    raise
