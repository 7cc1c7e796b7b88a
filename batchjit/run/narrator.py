"""Say of each job why it runs and what its compiler said, in the user's own terms."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from batchjit import events
from batchjit.cache.results import Made
from batchjit.plan.jobs.base import Job, Result
from batchjit.plan.jobs.compile import CompileJob
from batchjit.plan.variants import inline_name
from batchjit.run import hints
from batchjit.run.progress import Execution, Progress
from batchjit.toolchain.installation import Toolchain
from batchjit_workers.protocol import Diagnostic, Reply, View

_OF_THE_CODE = {
    True: events.Reason("reused", "", "its device code is the same, so it kept that"),
    False: events.Reason("code", "", "no earlier code has its fingerprint"),
}


class Narrator:
    def __init__(
        self,
        progress: Progress,
        view: View,
        toolchain: Toolchain,
        explain: Callable[[Job], tuple[events.Reason, ...]] | None,
    ) -> None:
        self._progress, self._view, self._toolchain = progress, view, toolchain
        self._explain = explain
        # A group may be given up after it has warned, and its variants then run again.
        self._said_by_groups: set[Hashable] = set()

    def starting(self, job: Job, *, reused: bool | None = None) -> None:
        """`reused` is None unless the job's fingerprint was taken."""
        if self._explain:
            reasons = self._explain(job) + (() if reused is None else (_OF_THE_CODE[reused],))
            self._progress.emit(events.Explained(*job.subject(), reasons))

    def cached(self, job: Job, result: Result) -> None:
        if result.diagnostics:
            self._progress.report(self._placed(job, result.diagnostics))
        if not result.contents.declined:
            self._progress.cached(job)

    def ran(self, job: Job, reply: Reply, made: Made | None, how: Execution) -> None:
        """With nothing `made`, the job has failed."""
        said = reply.diagnostics if made is None else made.diagnostics
        if made is None and not any(each.severity == "error" for each in said):
            said += (Diagnostic("error", f"the {job.kind} failed, and gave no reason"),)
        self._progress.report(self._placed(job, said))
        self._progress.ran(job, reply, made, how)

    def rejected(self, job: Job, result: Result) -> None:
        self._progress.report(self._placed(job, result.contents.rejected))

    def warn(self, job: Job, diagnostic: Diagnostic) -> None:
        self._progress.report(self._placed(job, [replace(diagnostic, variant=0)]))

    def declined(self, job: Job, why: Diagnostic) -> None:
        place = self._shown_place(job, why)
        reason = f"{place}: {why.message}" if place else why.message
        self._progress.notice(f"{job.module.name} is not merged: {reason}")

    def lost_pch(self, job: Job, why: Diagnostic) -> None:
        place = self._shown_place(job, why) or job.module.title
        self._progress.notice(f"{place} costs the precompiled header (PCH): {why.message}")

    def _shown_place(self, job: Job, diagnostic: Diagnostic) -> str:
        file, line = self._place(job, diagnostic.file, diagnostic.line)
        return events.Diagnostic("remark", "", file, line).place()

    def _placed(self, job: Job, said: Sequence[Diagnostic]) -> Iterator[events.Diagnostic]:
        for number, variant in enumerate(job.served()):
            own = (each for each in said if each.variant in (None, number))
            for each in self._of_variant(job, variant, own):
                key = each.module, tuple(variant.items()), each.arch, each.place(), each.message
                if job.variants:
                    self._said_by_groups.add(key)
                if job.variants or key not in self._said_by_groups:
                    yield each

    def _of_variant(
        self, job: Job, variant: dict[str, str], said: Iterable[Diagnostic]
    ) -> Iterator[events.Diagnostic]:
        compile = job if isinstance(job, CompileJob) else None
        for each in said:
            file, line = self._place(job, each.file, each.line)
            if job.module.is_generated:
                names = inline_name(job.module), job.module.title
                each = replace(
                    each, message=each.message.replace(*names), detail=each.detail.replace(*names)
                )
            yield events.Diagnostic(
                severity=each.severity,
                message=each.message,
                file=file,
                line=line,
                detail=each.detail,
                hint=hints.hint(compile, each, self._toolchain.installation) if compile else None,
                module=job.module.title,
                variant=variant,
                arch=str(job.arch) if job.arch else None,
                job=job.id,
            )
            if compile and hints.buries_the_rest(compile, each):
                return

    def _place(self, job: Job, name: str, line: int) -> tuple[str | None, int | None]:
        module = job.module
        if name == "__nv_name_map" and module.kernels:
            node = module.node.child("kernels")
            return node.file, node.line() or None
        if module.code and os.path.basename(name) == inline_name(module):
            if module.is_generated:
                return module.code.file, line or None
            text, code = module.code.text, module.code.value
            after_key = sum(len(each) + 1 for each in text.split("\n")[: module.code.line() - 1])
            # Escapes keep the code from standing in the manifest letter for letter.
            start = text.find(code, after_key)
            inside = text.count("\n", 0, start) + line if start >= 0 else module.code.line()
            return module.code.file, inside or None
        path = os.path.normpath(self._view.locate(name))
        return (path if os.path.isfile(path) else name or None), line or None
