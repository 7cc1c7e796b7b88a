"""Split a plan into shards. The split depends on the plan alone, never on a cache or a clock."""

import math

from batchjit.plan.jobs.base import Job
from batchjit.plan.jobs.compile import CompileJob
from batchjit.plan.planner import Plan
from batchjit.run.pch import groups
from batchjit.snapshot import Snapshot

# With a PCH, a compile takes about this share of the time of a plain one.
_PCH_SHARE = 0.25
# A group that is larger than a whole shard is cut, but only into pieces that repay their own PCH.
_SMALLEST_PIECE = 16


def select(plan: Plan, snapshot: Snapshot, shard: int, count: int) -> Plan:
    families = groups.families(plan.compiles, snapshot)
    shared = [
        [job for family in group.families for job in family.jobs]
        for group in groups.Grouping().form(families)
    ]
    grouped = {job for group in shared for job in group}
    alone = [[job] for family in families for job in family.jobs if job not in grouped]
    fair = sum(map(_cost, shared + alone)) / count
    units = alone
    for group in shared:
        pieces = max(1, min(math.ceil(_cost(group) / fair), len(group) // _SMALLEST_PIECE))
        units += [group[number::pieces] for number in range(pieces)]

    loads = [0.0] * count
    chosen: set[Job] = set()
    for unit in sorted(units, key=lambda jobs: (-_cost(jobs), jobs[0].id)):
        lightest = loads.index(min(loads))
        loads[lightest] += _cost(unit)
        if lightest == shard - 1:
            chosen.update(unit)
    jobs = [
        job
        for job in plan.jobs
        if job in chosen or (job.needs and not job.trivial and chosen.issuperset(job.needs))
    ]
    compiles = [job for job in plan.compiles if job in chosen]
    return Plan(jobs, compiles, [], plan.modules, elsewhere=plan.fatbins)


def _cost(jobs: list[CompileJob]) -> float:
    first, *others = (job.estimate().seconds for job in jobs)
    return first + _PCH_SHARE * sum(others)
