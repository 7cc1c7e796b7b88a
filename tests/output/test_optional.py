"""`optional`: variants that are left out, with and without merging."""

from xml.etree import ElementTree

import pytest

import batchjit
from batchjit.run import outcomes
from batchjit_workers.diagnostics import faults, logs
from batchjit_workers.protocol import Errors, Fault, Reply
from support import CONFIGS, ENDLESS, HALF, READABLE, storing

HEAD = READABLE.replace("compute_80", "sm_80") + "optional = true\n"
BODY = "{ __shared__ volatile int s[%s]; s[*out] = 1; *out = s[1]; }\n"
# 3 fails in the preprocessor, 5 in the front end, and 20000 in ptxas.
SOURCE = (
    '#if N == 3\n#error three\n#endif\nstatic_assert(N != 5, "five");\n'
    'extern "C" __global__ void k(int* out) ' + BODY % "N"
)
K = "[modules.k]\nsources = 'k.cu'\n"
MIXED = K + "matrix.N = [2, 3, 4, 5, 6, 20000, 7, 30000]\n"


def values(project, part):
    return [int(each["variant"]["N"]) for each in project.index().get(part, [])]


@pytest.fixture
def mixed(project):
    project.write("k.cu", SOURCE)
    project.manifest(MIXED, HEAD)
    return project


@pytest.mark.slow
def test_failures_are_left_out_listed_and_remembered(mixed):
    first = mixed.build("--junit", "j.xml", "--report", "r.html")
    assert (values(mixed, "modules"), first.summary["failed"]) == ([2, 4, 6, 7], 0)
    assert len(mixed.outputs()) == 5 and not first.events("diagnostic")
    reasons = [each["reason"] for each in mixed.index()["left_out"]]
    assert reasons[:2] == [
        "k.cu:2: #error directive: three",
        'k.cu:4: static assertion failed with "five"',
    ]
    assert reasons[2].startswith("ptxas: Entry function 'k' uses too much shared data")
    assert "4 variants of k left out:\n  k[N=3] sm_80: k.cu:2: #error" in first.stderr
    skipped = ElementTree.parse(mixed.root / "j.xml").iter("skipped")
    assert [each.get("message") for each in skipped] == reasons
    assert reasons[0] in (mixed.root / "r.html").read_text()
    assert f"k[N=3] sm_80: {reasons[0]}" in mixed.run("inspect").stderr
    assert mixed.run("inspect", "--json").events("left_out") == first.events("left_out")

    again = mixed.build()
    assert (again.events("start")[0]["jobs"], again.summary["cached"]) == (0, 8)
    assert [each["reason"] for each in again.events("left_out")] == reasons
    # What is remembered is no result for a module that is not optional.
    mixed.manifest(MIXED + "optional = false", HEAD)
    assert mixed.build("--keep-going", status=1).summary["failed"] == 4


def test_the_loader_gives_the_reason(mixed):
    mixed.manifest(K + "matrix = { N = [2, 3], M = [1, 2] }\nwhere = 'N == 3 or M == 1'", HEAD)
    mixed.build()
    library = batchjit.load(mixed.out)
    assert library.variants("k") == [library.module("k", M=1).variant] == [{"N": "2", "M": "1"}]
    for keys in ({"N": 3, "M": 2}, {"M": 2}):
        with pytest.raises(LookupError, match=r"k\(N=3, M=2\) was left out .*: k.cu:2: #error"):
            library.module("k", **keys)
    with pytest.raises(LookupError, match="has no variant"):
        library.module("k", N=4)


@pytest.mark.slow
def test_a_remembered_error_ends_with_its_cause_and_a_lost_variant_is_a_regression(project):
    project.write("k.cu", '#if N == 2\n#include "late.h"\n#endif\n' + storing("N"))
    project.manifest(
        K + "matrix.N = [1, 2]\n[modules.other]\nsources = 'k.cu'\ndefines.N = 1", HEAD
    )
    project.build()
    project.build("--module", "other")
    assert [each["variant"] for each in project.index()["left_out"]] == [{"N": "2"}]
    project.write("late.h", "")
    assert project.build().compiled == 1 and "left_out" not in project.index()
    project.write("old.json", (project.out / "index.json").read_text())
    project.write("late.h", "#error gone\n")
    project.build()
    assert not (project.out / "k.N-2.fatbin").exists()
    said = project.run("diff", "old.json", project.out, "--fail-on-regression", status=1).stderr
    assert "variant left out" in said and "#error directive: gone" in said
    project.run("diff", project.out, "old.json", "--fail-on-regression")


def test_one_failing_arch_leaves_the_whole_variant_out(project):
    project.write("k.cu", "static_assert(__CUDA_ARCH__ < 900 || N == 1);\n" + storing(1))
    project.manifest(K + "matrix.N = [1, 2]\narchs = [80, 90]", HEAD)
    project.build()
    assert values(project, "modules") == [1]
    assert [each["arch"] for each in project.index()["left_out"]] == ["sm_90"]


@pytest.mark.slow
@pytest.mark.parametrize("merge", ["true", "false"])
def test_a_limit_leaves_a_variant_out(mixed, merge):
    text = f"matrix.N = [2, 100, 4]\nmerge = {merge}\nlimits.static_shared_bytes = "
    mixed.manifest(K + text + "64", HEAD)
    mixed.build()
    assert (values(mixed, "modules"), values(mixed, "left_out")) == ([2, 4], [100])
    assert "static_shared_bytes = 400, over the limit" in mixed.index()["left_out"][0]["reason"]
    assert len(mixed.outputs()) == (2 if merge == "true" else 3)
    mixed.manifest(K + text + "1", HEAD)
    said = mixed.build(status=1).stderr
    assert "over the limit of 1" in said and "no variant of k is left" in said


def test_a_module_with_none_left_fails_with_its_errors(mixed):
    mixed.manifest(K + "matrix.N = [3, 5]\nmerge = true", HEAD)
    for _ in range(2):
        said = mixed.build(status=1).stderr
        assert "k.cu:2: error: #error directive: three" in said
        assert "batchjit.toml:5: error: no variant of k is left" in said
    assert not mixed.out.exists()


@pytest.mark.slow
def test_a_timeout_fails_the_build_and_is_not_remembered(project):
    project.write("slow.h", ENDLESS)
    project.write("k.cu", '#if N == 2\n#include "slow.h"\n#endif\n' + storing(1, "j"))
    project.manifest(K + "matrix.N = [1, 2]", HEAD)
    assert "timed out" in project.build("--timeout", "1", "--keep-going", status=1).stderr
    planned = project.build("--dry-run").events("plan")
    assert [job["variant"] for job in planned if job["kind"] == "compile"] == [{"N": "2"}]


@pytest.mark.parametrize(
    ("log", "kept"),
    [
        ('k.cu(1): error: static assertion failed with "out of memory"', True),
        ("k.cu(1): fatal: late.h: No such file or directory", True),
        ("k.cu(1): catastrophic error: out of memory", False),
        ("k.cu(1): internal error: assertion failed", False),
        ("k.cu(1): fatal: error writing to a.ii: No space left on device", False),
        ("ptxas fatal   : Memory allocation failure", False),
        ("gcc: fatal error: Killed signal terminated program cc1plus", False),
        ("", False),
    ],
)
def test_a_fault_of_the_machine_is_no_result(log, kept):
    said = logs.diagnostics(log)
    assert faults.outcome(faults.Ending.REFUSED, said) == (Errors() if kept else Fault())
    assert faults.outcome(faults.Ending.BROKE, said) == Fault()


@pytest.mark.parametrize(
    ("log", "left_out"),
    [
        ("ptxas error   : Entry function 'k' uses too much shared data", True),
        ("ptxas fatal   : Unresolved extern function 'f'", True),
        ("ptxas k.ptx, line 9; error   : Unknown symbol 'x'", True),
        ("ptxas_k.cu: error: unknown option", False),
    ],
)
def test_an_error_with_no_line_leaves_a_variant_out_if_ptxas_gave_it(planned, log, left_out):
    (job,) = planned("[modules.k]\nsources = 'k.cu'\narchs = 80\noptional = true").compiles
    reply = Reply(Errors(), diagnostics=logs.diagnostics(log))
    assert bool(outcomes.made_by(job, reply)) == left_out


TEMPLATE = "template <int M> __global__ void k(int* out) " + BODY % "M != 3 && M != 5 ? M : -1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "more"),
    [
        (SOURCE, ""),
        (HALF + SOURCE, "archs = [80, 90]"),
        (SOURCE, "lto = true"),
        (SOURCE, "compiler = 'nvcc'"),
        (TEMPLATE, "macros = []\nkernels = 'k<{N}>'"),
        (TEMPLATE, "kernels = 'k<N>'"),
    ],
    ids=["plain", "pch", "lto", "nvcc", "listed", "template"],
)
def test_the_rest_of_a_group_is_merged_again(project, source, more):
    project.write("k.cu", source)
    project.manifest(MIXED + "merge = true\n" + more, HEAD)
    run = project.build()
    assert not run.events("notice") and not run.events("diagnostic")
    assert project.outputs().keys() == {"index.json", "k.1.fatbin"}
    assert values(project, "modules") == [2, 4, 6, 7]
    # The spot check is of the last one.
    alone = [job for job in run.events("job") if not job["variants"]]
    assert {job["variant"]["N"] for job in alone} - {"7"} == {"3", "5", "20000", "30000"}
    again = project.run("verify", "--json")
    assert again.events("start")[0]["jobs"] == again.compiled == 0
    if "nvcc" not in more:
        assert project.clean_build()[0] == project.outputs()
        assert project.build("--no-merge").events("left_out") == run.events("left_out")


@pytest.mark.slow
def test_the_tuning_example_leaves_out_exactly_the_tiles_that_are_too_large(new_project):
    def too_large(entry):
        rows, cols, depth = (int(entry["variant"][key]) for key in ("ROWS", "COLS", "DEPTH"))
        return 4 * (rows * (depth + 1) + depth * cols) > 48 * 1024

    example = new_project("tuning", CONFIGS / "tuning")
    assert not example.build().events("notice")
    index = example.index()
    assert len(index["modules"]) > 200 and len(example.outputs()) < 10
    assert not any(map(too_large, index["modules"]))
    assert index["left_out"] and all(map(too_large, index["left_out"]))


@pytest.mark.slow
def test_the_remote_cache_holds_errors_and_declined_groups_too(mixed, new_project, tmp_path):
    mixed.manifest(MIXED + "merge = true", HEAD)
    remote = "--remote-cache", tmp_path / "shared"
    mixed.build(*remote)
    second = new_project("second", mixed.root)
    jobs = second.build(*remote).events("job")
    assert {job["status"] for job in jobs if job["kind"] == "compile"} == {"cached"}
    assert second.outputs() == mixed.outputs()
