"""Jobs in, results out."""

import contextlib

import pytest

from batchjit import options
from batchjit.cache.store import Store
from batchjit.manifest import load
from batchjit.plan import aliases, planner
from batchjit.run.batch import Batch
from batchjit.run.compilers import Compilers
from batchjit.run.control import Control
from batchjit.run.progress import Progress
from batchjit.snapshot import Snapshot
from batchjit.toolchain import installation
from support import HALF, storing


def test_jobs_run_with_no_output_folder_and_the_compilers_outlive_them(project):
    manifest = load.load(str(project.manifest("[modules.k]\nsources = 'k.cu'")))
    chosen, found = options.resolve({"cache_dir": project.cache}), installation.find(None)
    store = Store(chosen.cache_dir, chosen.cache_size, pytest.fail)
    with contextlib.closing(Compilers(found, store, chosen, lasting=True)) as compilers:
        for value, created in ((4321, 1), (8765, 0)):
            project.write("k.cu", HALF + storing(value))
            snapshot, progress = Snapshot(aliases.view_of(manifest, found)), Progress([].append)
            plan = planner.make(manifest, chosen, compilers.toolchain, snapshot, pytest.fail)
            batch = Batch("test", snapshot, compilers, store, None, chosen, progress, Control())
            with contextlib.closing(batch):
                batch.run(plan, lambda job: None)
                assert b"%d" % value in batch.results.data(plan.fatbins[0])
            assert (progress.pch.created, progress.pch.used) == (created, 1)
    assert not (project.root / "build").exists()


def most_memory_at_once(run):
    jobs = [job for job in run.events("job") if job["kind"] == "compile"]
    # The times are rounded, so one job's end may seem to lie after the next one's start.
    spans = [
        (job["start"], job["start"] + job["seconds"] - 0.001, job["peak_bytes"]) for job in jobs
    ]
    return max(sum(peak for start, end, peak in spans if start <= at < end) for at, _, _ in spans)


@pytest.mark.slow
def test_max_memory_holds_jobs_back(project):
    project.write("k.cu", HALF + storing("NT"))
    project.manifest(f"[modules.k]\nsources = 'k.cu'\nmatrix.NT = {[*range(12)]}")
    flags = ("-j", "6", "--no-pch", "--no-cache")
    free = project.build(*flags, "--max-memory", "16G")
    peak = max(job["peak_bytes"] for job in free.events("job"))
    limit = int(3.5 * peak)
    assert most_memory_at_once(free) > limit
    assert peak < most_memory_at_once(project.build(*flags, "--max-memory", limit)) <= limit
    assert most_memory_at_once(project.build(*flags, "--max-memory", "1M")) < 1.5 * peak
