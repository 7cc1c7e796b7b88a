"""Add up the time that compiles spend on headers which a PCH could have held, and say why."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from batchjit.plan.jobs.base import Job
from batchjit.plan.variants import inline_name
from batchjit.run.pch import scan
from batchjit.run.pch.groups import Family
from batchjit_workers.cpp.includes import includes
from batchjit_workers.protocol import Diagnostic, Reply

# A loss is worth a notice from this many seconds, and this share of its compiles' time.
_SECONDS = 1.5
_SHARE = 0.1


class _Compile(NamedTuple):
    job: Job
    why: Diagnostic
    header_seconds: float
    seconds: float


class Losses:
    def __init__(self) -> None:
        # By what they could have shared.
        self._compiles: dict[Hashable, list[_Compile]] = {}

    def add(self, job: Job, family: Family, reply: Reply, obstacle: Diagnostic | None) -> None:
        """`obstacle` is what the PCH met with. Without one, the source may be at fault."""
        if reply.header_seconds and (why := obstacle or _in_source(family)):
            alike = family.recipe.options, tuple(includes(job.text))
            compile = _Compile(job, why, reply.header_seconds, reply.seconds)
            self._compiles.setdefault(alike, []).append(compile)

    def worth_a_notice(self) -> Iterator[tuple[Job, Diagnostic]]:
        """One reason for each module at most."""
        by_module: dict[str, list[_Compile]] = {}
        for compiles in self._compiles.values():
            # The headers must be parsed once in any case.
            for each in sorted(compiles, key=lambda each: each.header_seconds)[:-1]:
                by_module.setdefault(each.job.module.name, []).append(each)
        for compiles in by_module.values():
            lost = sum(each.header_seconds for each in compiles)
            if lost > max(_SECONDS, _SHARE * sum(each.seconds for each in compiles)):
                costliest = max(compiles, key=lambda each: each.header_seconds)
                yield costliest.job, costliest.why


def _in_source(family: Family) -> Diagnostic | None:
    source, job = family.recipe.source, family.jobs[0]
    if line := scan.line_in_the_way(job.text):
        reason = "it holds only the plain directives at the top; move the includes above this line"
        # The planner puts a #line above all of it.
        if (
            family.recipe.folder
            and source == inline_name(job.module)
            and not job.module.is_generated
        ):
            reason = "with debug info, `code` gets none; move it to a file in `sources`"
        return Diagnostic("remark", reason, source, line)
    for name, value in family.fixed_macros:
        reason = f"the value {value} of {name} is not plain enough to share one; simplify it"
        return Diagnostic("remark", reason, source, 1)
    return None
