"""Turn what happens in one build into events, and keep its counts."""

import os
import time
from collections.abc import Callable

from batchjit import events
from batchjit.plan.jobs.base import Job, Result
from batchjit.plan.variants import inline_name
from batchjit.snapshot import Snapshot
from batchjit.toolchain.installation import Toolchain
from batchjit_workers.protocol import Diagnostic, Reply


class Progress:
    def __init__(self, emit: events.Listener) -> None:
        self.emit = emit
        self.pch = events.PchSummary()
        self.compiled = self.linked = self.cached_compiles = self.failed = 0
        self.first_error: str | None = None
        self.snapshot = Snapshot("")
        self.toolchain: Toolchain | None = None
        self.explain: Callable[[Job], tuple[events.Reason, ...]] | None = None
        self._started = time.monotonic()
        self._counted: set[str] = set()

    def notice(self, message: str) -> None:
        self.emit(events.Notice(message))

    def go_round(self, changed: str) -> None:
        self.emit(events.Restart(changed))
        self.failed, self.first_error = 0, None

    def starting(self, job: Job) -> None:
        if self.explain:
            self.emit(events.Explained(*job.subject(), self.explain(job)))

    def cached(self, job: Job, result: Result) -> None:
        # A build that starts over finds its own results in the cache.
        if job.recipe and job.key({}) not in self._counted:
            self._counted.add(job.key({}))
            self.cached_compiles += 1
        for diagnostic in result.diagnostics:
            self.diagnose(job, diagnostic)
        self.emit(events.JobDone(*job.subject(), "cached", tuple(each.id for each in job.needs)))

    def ran(
        self,
        job: Job,
        reply: Reply,
        worker: str,
        started: float,
        pch: tuple[bool, int | None, int] | None,
    ) -> None:
        if job.recipe:
            self._counted.add(job.key({}))
            self.compiled += 1
        self.linked += job.kind == "link"
        self.failed += not reply.ok
        created, creator, heap = pch or (False, None, 0)
        self.pch.used += bool(pch)
        diagnostics = reply.diagnostics
        if not reply.ok and not any(each.severity == "error" for each in diagnostics):
            diagnostics += (Diagnostic("error", f"the {job.kind} failed, and gave no reason"),)
        for diagnostic in diagnostics:
            self.diagnose(job, diagnostic)
            if job.buries_the_rest(diagnostic):
                break
        self.emit(
            events.JobDone(
                *job.subject(),
                status="built" if reply.ok else "failed",
                needs=tuple(each.id for each in job.needs),
                worker=worker,
                start=round(started - self._started, 4),
                seconds=round(time.monotonic() - started, 4),
                compiler_seconds=round(reply.seconds, 4),
                peak_bytes=reply.peak_bytes,
                pch=None if not pch else "created" if created else "used",
                pch_creator=creator,
                pch_heap_bytes=heap,
            )
        )

    def diagnose(self, job: Job, diagnostic: Diagnostic) -> None:
        file, line = self._place(job, diagnostic.file, diagnostic.line)
        self.report(
            events.Diagnostic(
                severity=diagnostic.severity,
                message=diagnostic.message,
                file=file,
                line=line,
                detail=diagnostic.detail,
                hint=job.hint(diagnostic, self.toolchain) if self.toolchain else None,
                module=job.module.name,
                variant=job.variant,
                arch=str(job.arch) if job.arch else None,
                job=job.id,
            )
        )

    def report(self, diagnostic: events.Diagnostic) -> None:
        if diagnostic.severity == "error" and not self.first_error:
            place = f"{diagnostic.file}:{diagnostic.line}: " if diagnostic.line else ""
            self.first_error = place + diagnostic.message
        self.emit(diagnostic)

    def _place(self, job: Job, name: str, line: int) -> tuple[str | None, int | None]:
        module = job.module
        if name == "__nv_name_map" and module.kernels:
            node = module.node.child("kernels")
            return node.file, node.line() or None
        if module.code and os.path.basename(name) == inline_name(module):
            text, code = module.code.text, module.code.value
            after_key = sum(len(each) + 1 for each in text.split("\n")[: module.code.line() - 1])
            # Escapes keep the code from standing in the manifest letter for letter.
            start = text.find(code, after_key)
            inside = text.count("\n", 0, start) + line if start >= 0 else module.code.line()
            return module.code.file, inside or None
        path = os.path.normpath(self.snapshot.view.locate(name))
        return (path if os.path.isfile(path) else name or None), line or None

    def summary(self, *, ok: bool) -> events.Summary:
        seconds = round(time.monotonic() - self._started, 3)
        counts = self.compiled, self.linked, self.cached_compiles, self.failed
        return events.Summary(ok, *counts, self.pch, seconds)
