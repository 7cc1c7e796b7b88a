"""Generated libraries give the same bytes and diagnostics with and without PCHs.

PCH_CASES=1000 makes a long run, in parts that `pytest -n` spreads over the cores. For another
NVRTC, put a folder of `.toolchains` in PYTHONPATH.
"""

import os

import pytest

import awkward
from batchjit.run.pch import groups
from support import run_jobs

PART = 12
FIRST_SEEDS = range(0, int(os.environ.get("PCH_CASES", PART)), PART)


@pytest.mark.slow
@pytest.mark.parametrize("first", FIRST_SEEDS)
def test_a_pch_changes_nothing_in_the_process_that_made_it_or_in_another(
    project, tmp_path, monkeypatch, first
):
    monkeypatch.setattr(groups, "LEAST_LIGHT_JOBS", 2)
    modules, sources = [], {}
    for seed in range(first, first + PART):
        # Without a heavy header, a PCH holds only NVRTC's own.
        files, module = awkward.library(seed, heavy=awkward.HEAVY if seed % 6 else "")
        modules.append(module)
        sources |= {name: text for name, text in files.items() if name.endswith(".cu")}
        for name, text in files.items():
            project.write(name, text.encode("latin-1"))
    project.manifest("".join(modules))
    # Lasting compilers make a PCH even for the one job that is left after a shortened prefix.
    shared, made = run_jobs(project, lasting=True, cache=tmp_path / "cache")
    assert shared == run_jobs(project, no_pch=True)[0]

    # An edit that moves the includes, and renames the first definition below them.
    for name, text in sources.items():
        project.write(name, ("\n" + text.replace("void k(", "void edited(")).encode("latin-1"))
    loaded, again = run_jobs(project, cache=tmp_path / "cache")
    assert loaded == run_jobs(project, no_pch=True)[0]
    # Some cases are errors, and some rightly get no PCH, but never all twelve.
    assert made.used and again.used > 2 * again.created
