"""Say which jobs follow from those that have run: replacements for groups, and spot checks."""

from collections.abc import Iterator

from batchjit.plan import spot_checks
from batchjit.plan.jobs import imageless
from batchjit.plan.jobs.base import Job, Known
from batchjit.plan.jobs.compile import first_compile
from batchjit.plan.jobs.pack import PackJob, Replacement
from batchjit.plan.planner import Plan
from batchjit_workers.protocol import Diagnostic


class Rounds:
    """Each round follows from the results of the last, so neither -j nor the cache changes them."""

    def __init__(self, plan: Plan, known: Known) -> None:
        self._plan, self._known = plan, known
        self._every = [*plan.fatbins, *plan.elsewhere]
        self._asked = set(plan.jobs)
        self.replaced: dict[PackJob, tuple[Diagnostic, Replacement]] = {}

    def next(self) -> Plan | None:
        fatbins, witnesses = self._replace_declined(), list[Job]()
        # Only once no group is declined is it known which is each source's first.
        to_check = [] if fatbins else list(spot_checks.by_source(self._standing()))
        for groups in to_check:
            if first_compile(groups[0]) not in self._known:
                continue  # It is another shard's, or it failed, or this is a dry run.
            checks = spot_checks.of(groups, self._known)
            done = (each for each in checks if each.witness() in self._known)
            if why := next(filter(None, (each.objection(self._known) for each in done)), None):
                fatbins += [each for job in groups for each in self._replace(job, why, set())]
            else:
                witnesses += [job for each in checks if (job := each.witness()) not in self._asked]
        self._every += fatbins
        self._asked.update(witnesses)
        return self._plan.only(fatbins, witnesses) if fatbins or witnesses else None

    def fatbins(self) -> list[PackJob]:
        """With its replacements in place of each group that could not be merged."""
        elsewhere = set(self._plan.elsewhere)
        return [job for job in self._standing() if job not in elsewhere]

    def reasons(self) -> Iterator[tuple[PackJob, Diagnostic]]:
        """Why each group is not merged, where the fault lay in merging and not in the source."""
        for job, (why, (alone, _)) in self.replaced.items():
            if not all(imageless.rejected(each, self._known) for each in alone):
                yield job, why

    def _standing(self) -> list[PackJob]:
        return [job for job in self._every if job not in self.replaced]

    def _replace_declined(self) -> list[PackJob]:
        return [
            each
            for job in self._standing()
            if job.plan_replacement and (why := imageless.declined(job, self._known))
            for each in self._replace(job, why, imageless.suspects(job, self._known))
        ]

    def _replace(self, job: PackJob, why: Diagnostic, suspects: set[int]) -> list[PackJob]:
        assert job.plan_replacement
        replacement = job.plan_replacement(suspects)
        self.replaced[job] = why, replacement
        return replacement.alone + replacement.rest
