"""Turn what happens in one build into events, and keep its counts."""

import operator
import time
from collections import Counter
from collections.abc import Container, Iterable
from typing import NamedTuple

from batchjit import events
from batchjit.cache.results import Made
from batchjit.errors import BuildError, printable
from batchjit.plan.jobs.base import Job
from batchjit.text import counted
from batchjit_workers.protocol import Reply


class PchUse(NamedTuple):
    created: bool
    # The id of the job that created it, unless that was in an earlier build.
    creator: int | None
    heap_needed: int


class Execution(NamedTuple):
    """How a job ran."""

    worker: str
    started: float
    pch: PchUse | None
    reused: bool


_id_of = operator.attrgetter("id")


def _count(job: Job) -> int:
    return 0 if job.is_witness else len(job.served())


class Progress:
    def __init__(
        self, listener: events.Listener, *, logged: bool = False, heard: Container[str] = ()
    ) -> None:
        """`heard` are the notices of the build before, which the listener is spared."""
        # If `logged`, every event, for the reports.
        self.log: list[events.Event] = []
        self.notices: set[str] = set()
        self.pch = events.PchSummary()
        self.failed = 0
        self._listener, self._logged, self._heard = listener, logged, heard
        # For each job that counts: how many variants it stands for.
        self._compiled, self._linked, self._cached = (Counter[Job]() for _ in range(3))
        self._reused = Counter[Job]()
        self._first_error: str | None = None
        self._started = time.monotonic()
        self._counted: set[str] = set()

    def emit(self, event: events.Event) -> None:
        if self._logged:
            self.log.append(event)
        self._listener(event)

    def notice(self, message: str) -> None:
        """Say something once. The cache's threads call this too."""
        message = printable(message)
        if message in self.notices:
            return
        self.notices.add(message)
        if message in self._heard:
            self.log.append(events.Notice(message))
        else:
            self.emit(events.Notice(message))

    def aside(self) -> "Progress":
        """For a second build of the same jobs, which adds nothing to the counts or the warnings."""

        def hear(event: events.Event) -> None:
            if isinstance(event, events.Diagnostic):
                self.report([event] if event.severity == "error" else [])
            elif not isinstance(event, events.Notice):
                self._listener(event)

        return Progress(hear)

    def restart(self, changed: str) -> None:
        self.emit(events.Restart(changed))
        self.failed, self._first_error = 0, None

    def report(self, diagnostics: Iterable[events.Diagnostic]) -> None:
        for each in diagnostics:
            if each.severity == "error" and not self._first_error:
                place = f"{each.file}:{each.line}: " if each.line else ""
                self._first_error = place + each.message
            self.emit(each)

    def check(self, diagnostics: list[events.Diagnostic]) -> None:
        """Report what a check found, and end the build if there is an error among it."""
        self.report(diagnostics)
        self.failed += sum(each.severity == "error" for each in diagnostics)
        self.raise_if_failed("check")

    def raise_if_failed(self, what: str) -> None:
        if self.failed:
            raise BuildError(f"{counted(self.failed, what)} failed: {self._first_error}")

    def cached(self, job: Job) -> None:
        # A build that starts over finds its own results in the cache.
        if job.recipe and (key := job.key({})) not in self._counted:
            self._counted.add(key)
            self._cached[job] = _count(job)
        self.emit(events.JobDone(*job.subject(), "cached", tuple(map(_id_of, job.needs))))

    def ran(self, job: Job, reply: Reply, made: Made | None, how: Execution) -> None:
        worker, started, pch, reused = how
        count = 0 if made and made.contents.declined else _count(job)
        if job.recipe:
            self._counted.add(job.key({}))
            self._compiled[job] += count
            self._reused[job] += count * reused
        if job.kind == "link":
            self._linked[job] += count
        if made is None:
            self.failed += 1
        self.emit(
            events.JobDone(
                *job.subject(),
                status="failed"
                if made is None
                else "rejected"
                if made.contents.rejected
                else "built",
                needs=tuple(map(_id_of, job.needs)),
                worker=worker,
                start=round(started - self._started, 4),
                seconds=round(time.monotonic() - started, 4),
                compiler_seconds=round(reply.seconds, 4),
                peak_bytes=reply.peak_bytes,
                pch=None if not pch else "created" if pch.created else "used",
                pch_creator=pch.creator if pch else None,
                pch_heap_bytes=pch.heap_needed if pch else 0,
                reused=reused,
            )
        )

    def discount(self, groups: Iterable[Job]) -> None:
        """Their variants are counted when they are built in another way."""
        for job in groups:
            for counts in (self._compiled, self._reused, self._linked, self._cached):
                del counts[job]
            self.discount(job.needs)

    def summary(self, *, ok: bool) -> events.Summary:
        seconds = round(time.monotonic() - self._started, 3)
        counts = self._compiled.total(), self._linked.total(), self._cached.total(), self.failed
        return events.Summary(ok, *counts, self.pch, seconds, self._reused.total())
