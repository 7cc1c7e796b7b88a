"""One-line hints that go with a compiler's errors."""

from batchjit.plan.jobs.compile import CompileJob
from batchjit.run.hints import nvcc, nvrtc
from batchjit.toolchain.installation import Installation
from batchjit_workers.protocol import Diagnostic


def hint(job: CompileJob, diagnostic: Diagnostic, installation: Installation) -> str | None:
    if job.nvcc:
        return nvcc.for_compile(job.module, job.recipe, diagnostic, job.nvcc)
    return nvrtc.for_compile(job.module, job.recipe, diagnostic, installation)


def buries_the_rest(job: CompileJob, diagnostic: Diagnostic) -> bool:
    """Whether the errors after this one only follow from it, and would hide its hint."""
    if job.nvcc:
        return nvcc.clashing_macro(job.recipe, diagnostic, job.nvcc) is not None
    return nvrtc.clashing_macro(job.recipe, diagnostic) is not None
