"""Generated libraries give the same kernels and diagnostics merged and plain.

MERGE_CASES=1000 makes a long run, in parts that `pytest -n` spreads over the cores.
"""

import os

import pytest

import awkward

PART = 12
FIRST_SEEDS = range(0, int(os.environ.get("MERGE_CASES", PART)), PART)


def said(run):
    fields = ("module", "variant", "severity", "file", "line", "message", "detail")
    return sorted(str([each[field] for field in fields]) for each in run.events("diagnostic"))


@pytest.mark.slow
@pytest.mark.parametrize("first", FIRST_SEEDS)
def test_merging_changes_no_meaning(compiler, project, first, record_property):
    modules = {}
    for seed in range(first, first + (PART if first or compiler == "nvrtc" else 3)):
        files, modules[f"c{seed}"] = awkward.library(seed, merging=True)
        for name, text in files.items():
            project.write(name, text.encode("latin-1"))
    head = f"name = 'test'\n[defaults]\nmerge = true\ncompiler = '{compiler}'\narchs = '{('80', 'compute_90')[first // PART % 2]}'\n"
    project.manifest("".join(modules.values()), head)
    plain = project.build("--keep-going", "--no-merge", "--no-pch", "--no-cache", status=None)
    merged = project.build("--keep-going", status=plain.status)
    assert said(merged) == said(plain)

    failing = {each["module"] for each in plain.events("job") if each["status"] == "failed"}
    project.manifest("".join(text for name, text in modules.items() if name not in failing), head)
    project.run("verify")
    entries = project.index()["modules"]
    groups = len(entries) - len({each["file"] for each in entries})
    record_property("merged", groups)
    assert groups or first
