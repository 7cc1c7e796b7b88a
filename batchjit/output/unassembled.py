"""Tell of the PTX images that no driver could assemble, as their fatbins' jobs have found."""

from collections.abc import Iterator

from msgspec.structs import replace

from batchjit.events import Diagnostic
from batchjit.plan.jobs.base import Known
from batchjit.plan.jobs.pack import PackJob
from batchjit.plan.problems import problem


def problems(fatbins: list[PackJob], known: Known, *, are_errors: bool) -> Iterator[Diagnostic]:
    """None of them is a merged group's, which is declined instead."""
    for job in fatbins:
        for arch, (first, *others) in known[job].contents.unassembled.items():
            node = job.module.settings.nodes.get("archs", job.module.node)
            text = f"the {arch} image cannot be assembled, so no GPU can load it: {first}"
            yield replace(
                problem(job, text, node, arch, "error" if are_errors else "warning"),
                detail="\n".join(f"  {each}" for each in others),
                hint="correct the code, put it under a test of __CUDA_ARCH__ or of"
                " __CUDA_ARCH_FEAT_SM90_ALL and its like, or take that arch out of `archs`",
            )
