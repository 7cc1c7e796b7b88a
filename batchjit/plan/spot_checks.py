"""Hold each merged source against plain compiles of a few of its variants, its *witnesses*.

The checks in `batchjit_workers.merge` look for known ways in which merging changes a meaning. This
one looks at the result, so it also finds ways that nobody has thought of. The first witness is the
last variant of the source's first merged group: whatever the variants leave behind has reached that
one. The others have code under an #if that no witness before them has.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from batchjit.events import label
from batchjit.plan.jobs.base import Job, Known
from batchjit.plan.jobs.compile import CompileJob, compiles_of, first_compile
from batchjit.plan.jobs.pack import PackJob
from batchjit_workers.images.outline import difference
from batchjit_workers.protocol import Diagnostic

# For one source. With a branch for each variant, there would else be nothing left to gain.
_MOST = 8


class SpotCheck(NamedTuple):
    """One variant, by its number, in one of its group's compiles."""

    group: PackJob
    merged: CompileJob
    number: int

    def witness(self) -> Job:
        """The first call adds the job to the plan."""
        assert self.group.plan_witness
        return self.group.plan_witness(self.merged, self.number)

    def objection(self, known: Known) -> Diagnostic | None:
        witness = self.witness()
        alone, variant = known[witness].contents, label(self.group.module.name, witness.variant)
        if why := alone.declined:
            return Diagnostic("remark", f"{variant} fails alone: {why.message}", why.file, why.line)
        if what := difference(known[self.merged].contents.outlines[self.number], alone.outlines[0]):
            reason = f"{variant} is not what a plain compile gives: {what}"
            return Diagnostic("remark", reason, self.merged.recipe.source)
        return None


def by_source(fatbins: Iterable[PackJob]) -> Iterator[list[PackJob]]:
    """The groups that stand or fall together."""
    found: dict[tuple[str, str], list[PackJob]] = {}
    for job in fatbins:
        if job.plan_witness:
            found.setdefault((job.module.name, first_compile(job).recipe.source), []).append(job)
    yield from found.values()


def first_of(group: PackJob) -> SpotCheck:
    """It is known before the group is compiled, so it can run beside it."""
    return SpotCheck(group, first_compile(group), len(group.variants) - 1)


def of(groups: list[PackJob], known: Known) -> list[SpotCheck]:
    """Those of one source, whose first group is compiled."""
    checks, seen = [first_of(groups[0])], set[str]()
    for group in groups:
        for merged in filter(known.__contains__, compiles_of(group)):
            for number, branches in known[merged].contents.branches.items():
                if not seen.issuperset(branches):
                    checks.append(SpotCheck(group, merged, number))
                    seen.update(branches)
    return checks[:1] + [each for each in checks[1:] if each != checks[0]][: _MOST - 1]
