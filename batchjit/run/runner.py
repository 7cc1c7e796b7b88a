"""Run jobs for the scheduler: look each up, ask a host, survive a lost worker, keep the result."""

import functools
import time
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import anyio
from msgspec.structs import replace

from batchjit.cache.history import History
from batchjit.cache.results import Made, Results, Tier
from batchjit.plan.jobs import imageless
from batchjit.plan.jobs.base import Job
from batchjit.run import outcomes
from batchjit.run.hosts.host import Host
from batchjit.run.hosts.server import WorkerDied
from batchjit.run.narrator import Narrator
from batchjit.run.pch.sharing import Attempt, Sharing, Shortcut
from batchjit.run.progress import Execution
from batchjit.run.reuse import KEEP, Reuse, Trial
from batchjit.run.scheduler import Offer, Step
from batchjit.snapshot import Snapshot
from batchjit_workers import protocol
from batchjit_workers.protocol import Compile, Reads, Reply, Request

T = TypeVar("T")

# A job fails when it has lost this many workers.
_LIVES = 2
# A scout counts as this many times longer than it is, so that it starts before the rest.
_SCOUTS_LEAD = 1000


class Runner:
    def __init__(
        self,
        results: Results,
        remote: Tier | None,
        snapshot: Snapshot,
        history: History,
        sharing: Sharing,
        narrator: Narrator,
        *,
        timeout: float | None,
        traced: bool,
        reuses: bool,
    ) -> None:
        self._results, self._remote, self._snapshot = results, remote, snapshot
        self._history, self._sharing, self._narrator = history, sharing, narrator
        self._timeout, self._traced = timeout, traced
        self._reuse = Reuse(results.store, remote, snapshot) if reuses and traced else None
        # Hashing and the cache's files are kept off the loop, in one thread at a time.
        self._disk = anyio.CapacityLimiter(1)
        # Each name that a compile saw otherwise than the snapshot has it, and where that was.
        self.differing: dict[str, Host] = {}

    def needs(self, job: Job) -> Iterable[Job]:
        return job.needs

    def cost(self, job: Job) -> float:
        return self._history.seconds(job) * (_SCOUTS_LEAD if job.is_scout else 1)

    def queue(self, job: Job) -> Hashable:
        return self._sharing.queue(job) or job.kind

    def look_up(self, job: Job) -> Step | None:
        # The local cache was asked about compiles at the start. The rest had no key until now.
        return functools.partial(self._look_up, job) if self._remote or not job.recipe else None

    async def _look_up(self, job: Job) -> bool:
        results, remote = self._results, self._remote
        if imageless.has_no_image(job, results.known):
            # There is no image to link or pack, and the plan has a way to do without.
            await self._off_loop(self._record, job, Made(), [], False)
            return True
        if not job.recipe and results.find(job) and await self._off_loop(results.hold, job):
            if remote:
                remote.share(job, fresh=False)
        elif not remote or not await remote.fetch(job):
            if reuse := self._reuse_for(job):
                await reuse.fetch(job)
            return False
        self._sharing.skip(job)
        self._narrator.cached(job, results.known[job])
        return True

    def _reuse_for(self, job: Job) -> Reuse | None:
        # Debug info has every line, LTO-IR has no back end, and a generated source has no past.
        recipe = job.recipe
        can = recipe and not (recipe.folder or recipe.output == "ltoir" or job.module.is_generated)
        return self._reuse if can else None

    def offer(self, job: Job, host: Host) -> Offer | None:
        if not host.takes(job):
            return None
        measured = self._history.past(job) is not None
        terms = self._sharing.offer(job, host, self.cost(job), measured=measured)
        return Offer(terms[0], self._history.memory(job), terms[1]) if terms else None

    def start(self, job: Job, host: Host, core: int, reconsider: Callable[[], None]) -> Step:
        if imageless.has_no_image(job, self._results.known):
            # Its scout was declined while it waited.
            self._sharing.skip(job)
            return functools.partial(self._look_up, job)
        if (reuse := self._reuse_for(job)) and reuse.states(job):
            # Others would wait for a PCH that it may never make, and that would save it little.
            self._sharing.skip(job)
            shortcut = None
        else:
            shortcut = self._sharing.begin(job, host)
        return functools.partial(self._run, job, host, core, shortcut, reconsider)

    async def _run(
        self,
        job: Job,
        host: Host,
        core: int,
        shortcut: Shortcut | None,
        reconsider: Callable[[], None],
    ) -> bool:
        started, reuse = time.monotonic(), self._reuse_for(job)
        request, attempt, trial = (
            job.request(self._results, self._snapshot.view),
            Attempt(),
            Trial(),
        )
        # Merging must not make a build time out that would not without it.
        timeout = self._timeout and self._timeout * len(job.served())
        ask = functools.partial(host.run, timeout=timeout)
        try:
            if reuse and isinstance(request, Compile):
                if reuse.states(job):
                    trial = await reuse.attempt(job, request, ask)
                request = replace(request, reuse=KEEP)
            self._narrator.starting(job, reused=bool(trial.reply) if trial.survey else None)
            if shortcut:
                attempt = await shortcut(request, timeout, reconsider)
            lives = _LIVES - attempt.lost_workers
            reply = trial.reply or attempt.reply or await self._ask(host, request, timeout, lives)
        except TimeoutError:
            reply = protocol.fault(f"timed out after {timeout:g} s; raise --timeout")
        except WorkerDied as death:
            fix = "; if memory ran out, lower --max-memory" if "SIGKILL" in str(death) else ""
            reply = protocol.fault(f"the worker died twice; the second {death}{fix}")

        if not trial.reply:
            self._sharing.end(job, attempt, reply)
            self._history.measure(job, reply.seconds, reply.peak_bytes)
        lists = [*attempt.reads, reply.reads] if job.recipe else []
        made = outcomes.made_by(job, reply)
        keep = made is not None and not reply.volatile and (self._traced or not job.recipe)
        differing = await self._off_loop(self._record, job, made, lists, keep)
        self.differing.update(dict.fromkeys(differing, host))
        if keep and self._remote:
            self._remote.share(job, fresh=True)
        if keep and reuse and isinstance(request, Compile) and not trial.reply:
            await reuse.learn(job, request, reply, lists, trial.survey, ask)

        peak = max(reply.peak_bytes, attempt.peak_bytes)
        seconds = reply.seconds + attempt.seconds + trial.seconds
        whole = replace(reply, seconds=seconds, peak_bytes=peak)
        how = Execution(f"{host.name}:{core}", started, attempt.pch, reused=bool(trial.reply))
        self._narrator.ran(job, whole, made, how)
        return made is not None

    async def _ask(self, host: Host, request: Request, timeout: float | None, lives: int) -> Reply:
        while True:
            try:
                return await host.run(request, timeout)
            except WorkerDied:
                lives -= 1
                if not lives:
                    raise

    def _record(self, job: Job, made: Made | None, lists: list[Reads], keep: bool) -> list[str]:
        """Store a result under what it really read. Returns the names that were otherwise."""
        if made is not None:
            self._results.record(job, made, lists, keep=keep)
        return [name for reads in lists for name in self._snapshot.differences(reads)]

    async def _off_loop(self, function: Callable[..., T], *arguments: object) -> T:
        # A job that has ended is kept, even if the build is being cancelled.
        with anyio.CancelScope(shield=True):
            value = await anyio.to_thread.run_sync(function, *arguments, limiter=self._disk)
        return value
