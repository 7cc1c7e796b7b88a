"""After any small edit, a rebuild gives the bytes and the messages of a fresh compile.

EDIT_CASES=200 makes a long run, in parts that `pytest -n` spreads over the cores.
"""

import os

import msgspec
import pytest

import edits
from support import run_jobs

IS_LONG = "EDIT_CASES" in os.environ
PART, EDITS = (10, 5) if IS_LONG else (4, 2)
FIRST_SEEDS = range(0, int(os.environ.get("EDIT_CASES", PART)), PART)
SETTINGS = [
    "archs = 'sm_90'",
    "archs = 'compute_90'\noptions = ['-w']",
    "archs = 'sm_90a'\noptions = ['-rdc=true']",
    "archs = 'sm_90'\noptions = ['--use_fast_math', '-w']\nkernels = ['listed<COUNT>']",
    "archs = 'sm_90'\noptions = ['-Xptxas=--warn-on-local-memory-usage']",
]


def built(project, **given):
    images, _ = run_jobs(project, **given)
    return {
        name: (image, [msgspec.structs.replace(each, job=None) for each in said])
        for name, (image, said) in images.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("first", FIRST_SEEDS)
def test_a_rebuild_equals_a_fresh_compile(
    compiler, project, always_keeping, first, record_property
):
    seeds = range(first, first + (PART if IS_LONG or compiler == "nvrtc" else 1))
    module = "[modules.c{0}]\nsources = 'c{0}/k.cu'\n{1}\n"
    modules = (module.format(seed, SETTINGS[seed % len(SETTINGS)]) for seed in seeds)
    head = f"name = 'test'\n[defaults]\ncompiler = '{compiler}'\nstd = 'c++20'\n"
    project.manifest("".join(modules), head)

    for number, states in enumerate(zip(*(edits.states(s, EDITS) for s in seeds), strict=True)):
        for seed, state in zip(seeds, states, strict=True):
            for name, text in edits.files(state).items():
                project.write(f"c{seed}/{name}", text)
        rebuilt = built(project, cache=project.cache)
        if number:
            assert rebuilt == built(project, no_pch=True), states
    record_property("reused", len(always_keeping))
    assert always_keeping or first
