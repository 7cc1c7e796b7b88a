"""Find the variables of which an instantiation that is compiled apart would get a copy.

The compiler says which of a source's can change: see `batchjit_workers.variables`. It is asked in a
*witness*, a compile that has the listed kernels and the new one together, because the optimizer
takes a function's static variable for a constant if it sees no code that writes it.
"""

from collections.abc import Iterator

from batchjit.cache.results import Results
from batchjit.plan.jobs.base import Job
from batchjit.plan.jobs.compile import compiles_of
from batchjit.plan.jobs.pack import PackJob
from batchjit.plan.merging import Wanted
from batchjit.plan.module_planner import ModulePlanner
from batchjit_workers.images import contents
from batchjit_workers.images.symbols import readable
from batchjit_workers.variables import COMPILERS_OWN


def witnesses(planner: ModulePlanner, fatbin: PackJob, listing: Wanted) -> list[Job]:
    """`listing` is the fatbin's variant, with the kernels that are listed and the new one."""
    return [planner.plan_witness(each, listing, "variables") for each in compiles_of(fatbin)]


def in_sources(asked: list[Job], results: Results) -> list[str] | None:
    """None if the compiler did not tell."""
    answers = [results.known[job].contents.writable for job in asked]
    return None if None in answers else sorted({name for each in answers for name in each or ()})


def in_prebuilt_inputs(fatbin: PackJob, results: Results) -> list[str]:
    """Nothing says whether these are const."""
    found = set()
    for link in fatbin.needs:
        own = {name for job in compiles_of(link) for name in _variables(job, results)}
        found |= set(_variables(link, results)) - own
    return sorted(found)


def _variables(job: Job, results: Results) -> Iterator[str]:
    if not job.arch or job.arch.kind == "lto" or not results.hold(job):
        return
    data = results.data(job)
    held = (
        contents.of_cubin(data, {}, None) if job.arch.kind == "sm" else contents.of_ptx(data, None)
    )
    yield from (
        readable(each)
        for each in held.variables
        if not COMPILERS_OWN.match(each) and not each.startswith("__")
    )
