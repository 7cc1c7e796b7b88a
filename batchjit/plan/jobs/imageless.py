"""The jobs that end without an image, and do not fail the build.

A merged group may be *declined*, and an optional variant's compile or link *rejected*. Then the
jobs that need its image have none either.
"""

from batchjit.plan.jobs.base import Job, Known
from batchjit_workers.protocol import Diagnostic


def declined(job: Job, known: Known) -> Diagnostic | None:
    """Why its group cannot be merged, as this job, its scout or one that it needs has found."""
    if job.is_witness:
        return _scouts_reason(job, known)
    if not job.variants:
        return None
    own = known[job].contents.declined if job in known else None
    of_needs = (declined(each, known) for each in job.needs)
    return _scouts_reason(job, known) or own or next(filter(None, of_needs), None)


def suspects(job: Job, known: Known) -> set[int]:
    """The numbers of the variants that seem to be why its group was declined."""
    if _scouts_reason(job, known):
        return set()
    own = known[job].contents.suspects if job in known else ()
    return set(own).union(*(suspects(each, known) for each in job.needs))


def rejected(job: Job, known: Known) -> Job | None:
    """The job, this one or one that it needs, whose errors leave an optional variant out."""
    if not job.module.settings.optional:
        return None
    if job in known and known[job].contents.rejected:
        return job
    return next(filter(None, (rejected(each, known) for each in job.needs)), None)


def has_no_image(job: Job, known: Known) -> bool:
    return bool(declined(job, known) or rejected(job, known))


def _scouts_reason(job: Job, known: Known) -> Diagnostic | None:
    found = known[job.scout].contents if job.scout and job.scout in known else None
    return found.declined if found and found.declines_all else None
