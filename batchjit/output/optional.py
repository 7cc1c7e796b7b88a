"""`optional`: sort the variants into those that the index lists and those that it leaves out."""

from typing import NamedTuple

from batchjit.events import Diagnostic
from batchjit.output import limits
from batchjit.output.index import Entry, LeftOut
from batchjit.plan.jobs import imageless
from batchjit.plan.jobs.base import Job, Known
from batchjit.plan.jobs.pack import PackJob


class Sifted(NamedTuple):
    kept: list[tuple[PackJob, Entry]]
    left_out: list[LeftOut]
    # What `limits` says of those kept, and an error for each module that has no variant left.
    problems: list[Diagnostic]
    # The compiles and links whose errors emptied such a module.
    at_fault: list[Job]

    def fatbins(self) -> list[PackJob]:
        return list({job: None for job, _ in self.kept})


def sift(fatbins: list[PackJob], built: list[tuple[PackJob, Entry]], known: Known) -> Sifted:
    kept, problems = [], []
    gone: list[tuple[int, PackJob, LeftOut, list[Diagnostic]]] = []
    for job, entry in built:
        found = limits.check(job, entry)
        breaches = [each for each in found if each.severity == "error"]
        if breaches and job.module.settings.optional:
            first, place = breaches[0], job.places[job.served().index(entry.variant)]
            why = LeftOut(entry.name, entry.variant, first.message, first.arch)
            gone.append((place, job, why, breaches))
        else:
            kept.append((job, entry))
            problems += found
    for job in fatbins:
        if culprit := imageless.rejected(job, known):
            error = next(d for d in known[culprit].contents.rejected if d.severity == "error")
            reason = f"{error.file}:{error.line}: {error.message}" if error.line else error.message
            why = LeftOut(job.module.name, job.variant, reason, str(culprit.arch))
            gone.append((job.places[0], job, why, []))
    gone.sort(key=lambda each: each[0])

    alive = {entry.name for _, entry in kept} if gone else set()
    lost = [(job, breaches) for _, job, why, breaches in gone if why.name not in alive]
    problems += [each for _, breaches in lost for each in breaches]
    for job in {job.module.name: job for job, _ in lost}.values():
        text = f"no variant of {job.module.name} is left; `optional` needs at least one to build"
        node = job.module.settings.nodes["optional"]
        problems.append(
            Diagnostic("error", text, node.file, node.line() or None, module=job.module.name)
        )
    at_fault = list(
        dict.fromkeys(filter(None, (imageless.rejected(job, known) for job, _ in lost)))
    )
    return Sifted(kept, [why for _, _, why, _ in gone], problems, at_fault)
