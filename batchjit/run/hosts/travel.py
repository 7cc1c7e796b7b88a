"""Which jobs can run on another machine."""

from batchjit.plan.jobs.base import Job
from batchjit.plan.jobs.compile import CompileJob
from batchjit.plan.jobs.link import LinkJob


def travels(job: Job) -> bool:
    """Whether it should run on a cluster, if there is one."""
    if isinstance(job, CompileJob):
        # A node lacks this host compiler and its headers, and debug info records this folder.
        return not job.nvcc and job.recipe.folder is None
    if isinstance(job, LinkJob):
        return not job.files
    return not job.trivial and all(map(travels, job.needs))
