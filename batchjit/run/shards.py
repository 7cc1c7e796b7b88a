"""Split a plan into shards. The split depends on the plan alone, never on a cache or a clock."""

import math

from batchjit.cache.history import guess_seconds
from batchjit.plan.jobs import CompileJob, Job, LinkJob
from batchjit.plan.planner import Plan
from batchjit.run.pch import groups
from batchjit.snapshot import Inputs

# With a PCH, a compile takes about this share of the time of a plain one.
_PCH_SHARE = 0.25
# A group that is larger than a whole shard is cut, but only into pieces that repay their own PCH.
_SMALLEST_PIECE = 16


def select(plan: Plan, inputs: Inputs, shard: int, count: int) -> list[Job]:
    families = groups.families(plan.compiles(), inputs)
    shared = [
        [job for family in group.families for job in family.jobs]
        for group in groups.form(families, lambda group: None, singles=False)
    ]
    alone = [[job] for family in families if not family.group for job in family.jobs]
    fair = sum(map(_cost, shared + alone)) / count
    units = alone
    for jobs in shared:
        pieces = max(1, min(math.ceil(_cost(jobs) / fair), len(jobs) // _SMALLEST_PIECE))
        units += [jobs[number::pieces] for number in range(pieces)]

    loads = [0.0] * count
    chosen: set[Job] = set()
    for unit in sorted(units, key=lambda jobs: (-_cost(jobs), jobs[0].id)):
        lightest = loads.index(min(loads))
        loads[lightest] += _cost(unit)
        if lightest == shard - 1:
            chosen.update(unit)
    return [
        job
        for job in plan.jobs
        if job in chosen
        or (isinstance(job, LinkJob) and job.needs and chosen.issuperset(job.needs))
    ]


def _cost(jobs: list[CompileJob]) -> float:
    return guess_seconds(jobs[0]) + _PCH_SHARE * sum(map(guess_seconds, jobs[1:]))
