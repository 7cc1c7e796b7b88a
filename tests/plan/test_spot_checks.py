"""The spot check holds on its own: here the workers' checks of look-up are turned off."""

import pytest

from awkward import LOOKUPS
from support import READABLE, storing

HEAD = READABLE + "merge = true\n"
UNGUARDED = """
from batchjit_workers.merge import lookup, overloads, own_types, program
lookup.Shared.could_call = own_types.OwnTypes.reachable = lambda *_: []
overloads.hiding = lambda *_: None
program.name_probes = lambda declared: ""
"""
CASES = ("hidden", "library_hook", "own_type", "global_first", "late_constraint", "inner_namespace")


@pytest.fixture
def unguarded(project):
    return {"PYTHONPATH": str(project.write("site/sitecustomize.py", UNGUARDED).parent)}


def write(project, name, around="{}"):
    header, own, _ = (each.replace("@", "") for each in LOOKUPS[name])
    project.write(f"{name}.h", header)
    project.write(f"{name}.cu", f'#include "{name}.h"\n' + around.format(own + storing("V")))
    return f"[modules.{name}]\nsources = '{name}.cu'\n"


@pytest.mark.slow
def test_it_alone_declines_what_changes_a_call(project, unguarded):
    project.manifest("".join(write(project, name) + "matrix.N = [1, 2]\n" for name in CASES), HEAD)
    for compiled in (12, 0):
        run = project.build(env=unguarded)
        said = sorted(each["message"] for each in run.events("notice"))
        assert [each.partition(" ")[0] for each in said] == sorted(CASES)
        assert all("[N=2] is not what a plain compile gives" in each for each in said)
        assert (run.compiled, run.summary["cached"]) == (compiled, 12 - compiled)
    assert project.outputs() == project.clean_build("--no-merge")[0]


@pytest.mark.slow
def test_it_moves_on_to_the_first_group_that_is_merged(project, unguarded):
    module = write(project, "hidden", "#if N < 3\n#pragma pack(1)\n#endif\n{}")
    project.manifest(module + "matrix.N = [1, 2, 3, 4, 5, 6]\nmerge = 2", HEAD)
    assert "hidden[N=4] is not what" in project.build(env=unguarded).stderr
    assert [project.value("hidden", N=n) for n in range(1, 7)] == [1] * 6


@pytest.mark.slow
@pytest.mark.parametrize("condition", ["N == 2", "N == 4", "N == 2 && __CUDA_ARCH__ == 900"])
def test_it_sees_code_that_only_some_variants_or_archs_have(project, unguarded, condition):
    module = write(project, "hidden", f"#if {condition}\n{{}}#else\n__device__ int n;\n#endif\n")
    project.manifest(module + "matrix.N = [2, 3, 4, 5]\nmerge = 2\narchs = '80 90'", HEAD)
    assert f"hidden[N={condition[5]}] is not what" in project.build(env=unguarded).stderr
    assert project.outputs() == project.clean_build("--no-merge")[0]


@pytest.mark.slow
@pytest.mark.parametrize(("branches", "witnesses"), [(0, 1), (2, 3), (11, 8)])
def test_it_takes_a_witness_for_each_branch_up_to_a_limit(compiler, project, branches, witnesses):
    ladder = (f"#if N == {n}\nconstexpr int only = {n};\n#endif\n" for n in range(branches))
    project.write("k.cu", "".join(ladder) + storing("N"))
    module = f"[modules.k]\nsources = 'k.cu'\narchs = 80\nmatrix.N = {list(range(12))}\n"
    project.manifest(module + "merge = true")
    run = project.build()
    assert run.events("notice") == []
    assert sum(each["kind"] == "compile" for each in run.events("job")) == 1 + witnesses


def test_a_kernel_may_have_the_name_of_an_instruction(project):
    kernels = [
        storing("*out < 5 ? max(out[1], N) : out[2] + N", name)
        for name in ("add", "ret", "st", "bra")
    ]
    project.write("k.cu", "".join(kernels))
    project.manifest("[modules.k]\nsources = 'k.cu'\nmatrix.N = [1, 2]", HEAD)
    assert (project.build().events("notice"), project.index()["format"]) == ([], 2)


def test_variants_that_differ_only_in_their_kernels_need_none(planned):
    module = "[modules.k]\nsources = 'k.cu'\nmatrix.N = [1, 2, 3, 4]\nmerge = 2\narchs = '80 90'\n"
    witnesses = [job for job in planned(module).compiles if job.is_witness]
    assert [(job.variant, str(job.arch)) for job in witnesses] == [({"N": "2"}, "sm_80")]
    listing = planned(module + "macros = []\nkernels = 't<{N}>'")
    assert not any(job.is_witness for job in listing.compiles)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "own", "what"),
    [
        ("__device__ int n;", "n += N", "it shares the variable `n`"),
        ("", 'printf("%s", __PRETTY_FUNCTION__); assert(out[N])', "data of `k` differs"),
    ],
)
def test_verify_sees_what_the_checks_of_the_code_would_have(project, header, own, what):
    off = "from batchjit_workers.merge import image\n"
    off += "image.check = image.check_not_shared = lambda *_, **__: None\n"
    env = {"PYTHONPATH": str(project.write("site/sitecustomize.py", off).parent)}
    project.write("h.h", header)
    project.write("k.cu", '#include "h.h"\n' + storing(f"0; if constexpr (N == 1) {{ {own}; }}"))
    project.manifest("[modules.k]\nsources = 'k.cu'\narchs = 80\nmatrix.N = [1, 2]", HEAD)
    errors = project.run("verify", "--json", env=env, status=1).events("diagnostic")
    (error,) = [each for each in errors if each["severity"] == "error"]
    assert what in error["message"]
