"""Groups follow from the manifest, and everything after the compile still speaks of variants."""

import subprocess

import pytest

import batchjit
from batchjit.plan import advice
from support import HALF, READABLE, needs, storing

HEAD = READABLE.replace("compute_80", "sm_80") + "merge = true\n"
FIVE = "[modules.k]\nsources = 'k.cu'\nmatrix.N = [1, 2, 3, 4, 5]\n"
SLOW = "__device__ __noinline__ inline int slow(int x) { return x * x + 3; }\n"
SHARED = "__shared__ volatile int s[N]; s[*out] = 1"


@pytest.mark.parametrize(
    ("merge", "sizes"), [("true", [5]), ("4", [2, 3]), ("2", [1, 2, 2]), ("false", [1] * 5)]
)
def test_groups_are_few_and_even(planned, merge, sizes):
    plan = planned(FIVE + f"merge = {merge}")
    assert [len(job.served()) for job in plan.fatbins] == sizes
    assert len(planned(None, no_merge=True).fatbins) == 5


@pytest.mark.parametrize(
    ("setting", "count", "seconds", "advised"),
    [
        ("", 8, 3, True),
        ("", 8, 0.1, False),
        ("", 4, 30, False),
        ("merge = false", 8, 3, False),
        ("code = '// A second source.'", 8, 3, False),
    ],
)
def test_merging_is_advised_where_it_would_pay(planned, setting, count, seconds, advised):
    plan = planned(
        f"[modules.k]\nsources = 'k.cu'\narchs = 80\nmatrix.N = {[*range(count)]}\n{setting}"
    )
    assert bool(advice.on_merging(plan.fatbins, dict.fromkeys(plan.compiles, seconds))) == advised
    assert advice.on_merging(plan.fatbins, {}) is None


@pytest.mark.parametrize("value", ["0", "'yes'", "1.5", "100000"])
def test_a_bad_group_size_is_refused(planned, value):
    with pytest.raises(batchjit.ConfigError, match=r"modules\.k\.merge: expected true, false"):
        planned(FIVE + f"merge = {value}")


@pytest.mark.slow
def test_each_source_has_groups_of_its_own_and_the_index_keeps_its_order(project):
    for name in "ab":
        project.write(f"{name}.cu", storing("N"))
    project.manifest("[modules.k]\nsources = '*.cu'\neach_source = true\nmatrix.N = [1, 2]", HEAD)
    run = project.build()
    entries = [(*each["variant"].values(), each["file"]) for each in project.index()["modules"]]
    assert entries == [
        ("a", "1", "k.1.fatbin"),
        ("b", "1", "k.2.fatbin"),
        ("a", "2", "k.1.fatbin"),
        ("b", "2", "k.2.fatbin"),
    ]
    assert (run.compiled, project.index()["format"]) == (4, 2)
    assert project.build().summary["cached"] == 4
    project.build("--no-merge")
    assert (project.index()["format"], len(list(project.out.glob("*.fatbin")))) == (1, 4)


@pytest.mark.slow
def test_the_bytes_are_the_same_however_they_were_made(project):
    project.write("k.cu", HALF + storing("N"))
    project.manifest(FIVE.replace("5]", "5, 6, 7, 8]") + "merge = 2", HEAD)
    assert project.build("-j", "1").pch == {
        "created": 1,
        # Four groups, and the spot check.
        "used": 5,
        "resized": 0,
        "heap_bytes": 1 << 30,
    }
    assert project.outputs() == project.clean_build()[0]


@pytest.mark.slow
def test_a_header_decides_anew_whether_a_group_is_merged(project):
    project.write(
        "k.cu", '#include "h.h"\n__device__ int f(double) { return N; }\n' + storing("f(1)")
    )
    project.manifest(FIVE, HEAD)
    for header, files, compiled in (
        ("", 1, 5),
        ("__device__ int f(int) { return 9; }", 5, 5),
        ("", 1, 0),
    ):
        project.write("h.h", header)
        assert project.build().compiled == compiled
        assert len(list(project.out.glob("*.fatbin"))) == files
        again = project.build()
        assert [each["jobs"] for each in again.events("start")] == [0]
        assert (again.summary["cached"], "is not merged" in again.stderr) == (5, files > 1)


@pytest.mark.slow
def test_shards_leave_nothing_to_compile(project):
    project.write("k.cu", "#if N > 3\n#pragma pack(1)\n#endif\n" + storing("N"))
    project.manifest(FIVE + "merge = 3", HEAD)
    for shard in ("1/2", "2/2"):
        project.build("--shard", shard)
    assert project.build().compiled == 0


def test_limits_name_the_variant(project):
    project.write("k.cu", storing(f"0; {SHARED}"))
    project.manifest(FIVE + "limits.static_shared_bytes = 12", HEAD)
    errors = project.build(status=1).events("diagnostic")
    assert [each["variant"] for each in errors] == [{"N": "4"}, {"N": "5"}]


@pytest.mark.slow
def test_the_loader_inspect_and_diff_speak_of_variants(project):
    project.write("k.cu", storing(f"0; {SHARED}"))
    project.manifest(FIVE, HEAD)
    project.build("--no-merge", "--out", "plain")
    project.build()
    library = batchjit.load(project.out)
    one, two = library.module("k", N=1), library.module("k", N=2)
    assert (one.variant, two.variant, one.data is two.data) == ({"N": "1"}, {"N": "2"}, True)
    assert one.symbol("k") != two.symbol("k")
    assert (library.reload(), library.module("k", N=2)) == (False, two)
    assert "5 variants in 1 fatbin" in project.run("inspect").stderr
    rows = project.run("diff", "plain", project.out, "--fail-on-regression").stderr.splitlines()
    assert [each.split()[1] for each in rows[1:-1]] == ["file_bytes"] * 5
    total = len(one.data) - sum(each.stat().st_size for each in project.root.glob("plain/*.fatbin"))
    assert f"({total:+,} B)" in rows[-1]


@needs("gcc")
def test_c_holds_a_groups_file_once(project):
    project.write("k.cu", storing("N"))
    project.manifest(FIVE, "emit = 'c'\n" + HEAD)
    project.write(
        "main.c",
        """#include <string.h>
        #include "test.h"
        int main(void) {
          const test_module *a = test_find("k", "N=1"), *b = test_find("k", "N=2");
          return a->data != b->data || !strcmp(test_symbol(a, "k"), test_symbol(b, "k"));
        }""",
    )
    project.build()
    subprocess.run(
        ["gcc", f"-I{project.out}", "main.c", project.out / "test.c"], cwd=project.root, check=True
    )
    assert subprocess.run(project.root / "a.out").returncode == 0


SIX = "[modules.k]\nsources = 'k.cu'\narchs = '80 90'\nmerge = 2\nmatrix.N = [1, 2, 3, 4, 5, 6]\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        "__constant__ int c[9];\n" + storing("c[*out] * N"),
        '#include "h.h"\n' + storing("counter += N"),
    ],
    ids=["in the text", "in the code"],
)
def test_a_reason_that_holds_for_every_group_is_found_once(project, source):
    project.write("h.h", "__device__ int counter;\n")
    project.write("k.cu", source)
    project.manifest(SIX, HEAD)
    run = project.build("-j", "1")
    assert sum(bool(job["variants"]) for job in run.events("job")) == 1
    assert (run.compiled, len(run.events("notice"))) == (12, 1)
    assert [each["jobs"] for each in project.build().events("start")] == [0]
    outputs = project.outputs()
    project.build("--no-cache", "-j", "6")
    assert project.outputs() == outputs


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        "#if N == 1\n__constant__ int c[9];\n#endif\n" + storing("N"),
        '#include "h.h"\n' + storing("\n#if N == 1\nslow(*out) +\n#endif\nN"),
    ],
    ids=["a declaration", "a call"],
)
def test_a_reason_under_an_if_holds_only_for_its_group(project, source):
    project.write("h.h", SLOW)
    project.write("k.cu", source)
    project.manifest(SIX, HEAD)
    project.build("-j", "1")
    files = [each["file"] for each in project.index()["modules"]]
    assert files[2:] == ["k.2.fatbin"] * 2 + ["k.3.fatbin"] * 2
    assert files[0] != files[1]


@pytest.mark.slow
@pytest.mark.parametrize("below", [3, 5])
def test_a_modules_groups_depend_neither_on_other_modules_nor_on_timing(project, below):
    project.write("h.h", SLOW)
    body = f"int unused; if constexpr (N < {below}) *out = slow(*out);"
    project.write("k.cu", f'#include "h.h"\n__global__ void k(int* out) {{ {body} }}')
    module = "[modules.{}]\nsources = 'k.cu'\nmerge = 2\nmatrix.N = {}\n".format
    project.manifest(module("a", [1, 2, 3, 4]) + module("b", [3, 4, 5, 6]), HEAD)

    def files_of_b(*flags):
        run = project.build("--no-cache", *flags)
        warned = [(each["module"], each["variant"]["N"]) for each in run.events("diagnostic")]
        assert len(warned) == len(set(warned)) >= 4
        return [each["file"] for each in project.index()["modules"] if each["name"] == "b"]

    alone = files_of_b("--module", "b")
    assert len(set(alone)) == (2 if below == 3 else 4)
    assert files_of_b("-j", "1") == files_of_b("-j", "4") == alone


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("merge = true\n[modules.k]\nsources = '*.cu'\neach_source = true", True),
        ("[modules.k]\nsources = 'k.cu'\nmerge = true", True),
        ("merge = true\n[modules.k]\nsources = 'k.cu'", False),
        ("merge = true\n[modules.k]\nsources = '*.cu'\neach_source = true\nmerge = false", False),
    ],
)
def test_a_merge_that_does_nothing_is_pointed_out(project, planned, text, said):
    project.write("other.cu", storing(2))
    planned(text, READABLE)
    assert ["k is not merged: no source has more than" in each for each in planned.notices] == [
        True
    ] * said
