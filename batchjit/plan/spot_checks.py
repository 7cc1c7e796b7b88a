"""Hold each merged source against a plain compile of one of its variants, its *witness*.

The checks in `batchjit_workers.merge` look for known ways in which merging changes a meaning. This
one looks at the result, so it also finds ways that nobody has thought of. The witness is the last
variant of the source's first merged group: whatever the variants leave behind has reached that one.
"""

from collections.abc import Iterable, Iterator

from batchjit.events import label
from batchjit.plan.jobs.base import Job, Known
from batchjit.plan.jobs.compile import first_compile
from batchjit.plan.jobs.pack import PackJob
from batchjit_workers.images.outline import difference
from batchjit_workers.protocol import Diagnostic


def by_source(fatbins: Iterable[PackJob]) -> Iterator[list[PackJob]]:
    """The groups that one witness answers for. It belongs to the first of them."""
    found: dict[tuple[str, str], list[PackJob]] = {}
    for job in fatbins:
        if job.witness:
            found.setdefault((job.module.name, first_compile(job).recipe.source), []).append(job)
    yield from found.values()


def witness_of(group: PackJob) -> Job:
    assert group.witness
    return group.witness()


def objection(group: PackJob, known: Known) -> Diagnostic | None:
    witness = witness_of(group)
    merged, alone = first_compile(group), known[witness].contents
    variant = label(group.module.name, witness.variant)
    if why := alone.declined:
        return Diagnostic("remark", f"{variant} fails alone: {why.message}", why.file, why.line)
    ours = known[merged].contents.outlines[len(group.variants) - 1]
    if what := difference(ours, alone.outlines[0]):
        reason = f"{variant} is not what a plain compile gives: {what}"
        return Diagnostic("remark", reason, merged.recipe.source)
    return None
