"""`verify`: compare a build with one that took no shortcut, kernel by kernel.

Only merging may change an image's bytes. Even then a variant's machine code is mostly the same, but
not where ptxas lays out the shared memory of several kernels at once, say. So where it differs, the
PTX that it was made from decides.
"""

import functools
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from batchjit.cache.results import Results
from batchjit.events import Diagnostic, label
from batchjit.output import describe
from batchjit.output.index import Entry
from batchjit.output.verify import images
from batchjit.output.verify.cubin import Cubin
from batchjit.output.verify.images import Side
from batchjit.plan.jobs.base import Job
from batchjit.plan.jobs.compile import compiles_of, first_compile
from batchjit.plan.jobs.pack import PackJob
from batchjit.plan.planner import Plan
from batchjit.plan.problems import problem
from batchjit.run.batch import Batch
from batchjit_workers.images.outline import Ptx, difference

Built = tuple[PackJob, Entry]

_FIX = "build with --no-merge, --no-pch or --no-cache to see which is at fault, and report it"


def differences(built: list[Built], results: Results, plan: Plan, batch: Batch) -> list[Diagnostic]:
    """`plan` has the same variants unmerged, and `batch` takes no shortcut."""
    merged = {job.module.name for job, _ in built if job.variants}
    for fatbin in plan.fatbins:
        for job in compiles_of(fatbin) if fatbin.module.name in merged else ():
            job.examine(("code", "variables"))
    fatbins = batch.run(plan, lambda job: None)
    # The build itself has given the notices.
    plain, _ = describe.entries(fatbins, batch.results, lambda notice: None)
    comparison = _Comparison(results, plan, batch)

    def unlike(key: object) -> Iterable[tuple[str | None, str]]:
        if key in ours_by_variant and key in plain_by_variant:
            return comparison.of(ours_by_variant[key], plain_by_variant[key])
        return [(None, "only one of the two compiles")]

    # `optional` may have left a variant out of either.
    ours_by_variant, plain_by_variant = (
        dict[object, Built](((e.name, *e.variant.items()), (j, e)) for j, e in side)
        for side in (built, plain)
    )
    return [
        problem(
            job,
            f"{label(ours.name, ours.variant, arch)} is not what a plain compile gives: {what};"
            f" {_FIX}",
            job.module.node,
            arch,
            variant=ours.variant,
        )
        for key, (job, ours) in (plain_by_variant | ours_by_variant).items()
        for arch, what in unlike(key)
    ]


class _Comparison:
    def __init__(self, results: Results, plan: Plan, plain: Batch) -> None:
        self._results, self._plan, self._plain = results, plan, plain
        # The variants of a group come one after another, so few images need be open at once.
        self._opened = functools.lru_cache(maxsize=64)(_opened)
        self._again = functools.cache(self._compile_again)

    def of(self, ours: Built, theirs: Built) -> Iterator[tuple[str, str]]:
        """Each difference of one variant, with its arch."""
        (job, entry), (other, plain_entry) = ours, theirs
        variant, known = job.served().index(entry.variant), self._plain.results.known
        for number, arch in enumerate(job.archs):
            a, b = job.needs[number], other.needs[number]
            same_bytes = self._results.known[a].digest == known[b].digest
            found = list(images.in_index(entry, plain_entry))
            if not found and arch.kind != "lto" and (job.variants or not same_bytes):
                sides = (
                    Side(entry, number, self._opened(a, self._results)),
                    Side(plain_entry, number, self._opened(b, self._plain.results)),
                )
                found = list(images.in_code(*sides))
                if job.variants:
                    found = [] if found and self._has_the_same_ptx(a, variant, b) else found
                    writable = known[first_compile(b)].contents.writable or ()
                    found = found or list(images.in_variables(variant, writable, *sides))
            if not (found or same_bytes or job.variants):
                found = ["its bytes differ"]
            yield from ((str(arch), what) for what in found)

    def _has_the_same_ptx(self, merged: Job, variant: int, alone: Job) -> bool:
        known = self._plain.results.known
        again = self._again(merged)
        # It speaks for the image in hand only if it gives those very bytes.
        if known[again].digest != self._results.known[merged].digest:
            return False
        ours, theirs = (known[first_compile(each)].contents.outlines for each in (again, alone))
        return not difference(ours[variant], theirs[0])

    def _compile_again(self, image: Job) -> Job:
        """A merged image, with the outline of each of its variants."""
        compile = replace(first_compile(image), scout=None)
        compile.examine(("code",))
        again = replace(image, needs=(compile,), inputs=(compile,)) if image.needs else compile
        self._plain.run(self._plan.only([], [again]), lambda job: None)
        return again


def _opened(maker: Job, results: Results) -> Cubin | Ptx:
    return (Cubin if maker.arch and maker.arch.kind == "sm" else Ptx)(results.data(maker))
