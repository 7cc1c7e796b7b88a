"""Generated libraries give the same bytes and diagnostics with and without PCHs.

PCH_CASES=1000 makes a long run, in parts that `pytest -n` spreads over the cores.
"""

import os

import pytest

import awkward
from support import run_jobs

PART = 12
FIRST_SEEDS = range(0, int(os.environ.get("PCH_CASES", PART)), PART)


@pytest.mark.slow
@pytest.mark.parametrize("first", FIRST_SEEDS)
def test_a_pch_changes_nothing(project, first):
    modules = []
    for seed in range(first, first + PART):
        files, module = awkward.library(seed)
        modules.append(module)
        for name, text in files.items():
            project.write(name, text.encode("latin-1"))
    project.manifest("".join(modules))
    # Lasting compilers make a PCH even for the one job that is left after a shortened prefix.
    shared, used = run_jobs(project, lasting=True)
    plain, _ = run_jobs(project, no_pch=True)
    assert shared == plain
    # Some cases are errors, and some rightly get no PCH, but never all twelve.
    assert used
