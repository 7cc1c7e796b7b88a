"""PTX images that no driver could assemble."""

import pytest

from batchjit.plan.jobs.base import Result, key_of
from plan.test_supports import HEAD, module, ptx
from support import storing, toolchain_env

FENCE = 'asm volatile("wgmma.fence.sync.aligned;");'
HOPPER = f"__global__ void k() {{ {FENCE} }}\n"
# It passes with the whole program in view, as in a driver, and not function by function.
THROUGH_A_POINTER = """
__device__ __noinline__ void wide(volatile float* p) {
  float held[90];
  _Pragma("unroll") for (int i = 0; i < 90; ++i) held[i] = p[i];
  _Pragma("unroll") for (int i = 0; i < 90; ++i) p[i] = held[89 - i];
}
__device__ void (*pointer)(volatile float*) = wide;
__global__ void __launch_bounds__(1024, 2) k(float* p) { pointer(p); }
"""


def told(run, severity="warning"):
    said = run.events("diagnostic")
    return {each["module"]: each for each in said if each["severity"] == severity}


def test_a_build_warns_each_time_and_assembles_once_and_verify_fails(compiler, project):
    project.write("k.cu", HOPPER)
    manifest = project.manifest(module("k", "sm_90a compute_90"))
    for status in ("built", "cached"):
        run = project.build()
        (warning,) = run.events("diagnostic")
        assert warning["message"] == (
            "the compute_90 image cannot be assembled, so no GPU can load it:"
            " Instruction 'wgmma.fence' not supported on .target 'sm_90'"
        )
        assert (warning["severity"], warning["arch"]) == ("warning", "compute_90")
        assert manifest.read_text().splitlines()[warning["line"] - 1].endswith('compute_90"')
        assert {each["status"] for each in run.events("job")} == {status}
    (error,) = project.run("verify", "--json", status=1).events("diagnostic")
    assert (error["severity"], error["message"]) == ("error", warning["message"])


@pytest.mark.slow
@pytest.mark.parametrize("cuda", [None, "12.6"])
def test_each_kind_of_fault_and_of_image_is_seen_and_sound_code_passes(project, cuda):
    project.write("k.cu", HOPPER)
    project.write("other.cu", storing(1, "other"))
    project.write("typo.ptx", ptx("7.0").replace("mov.b32", "move.b32"))
    project.write("next.ptx", ptx("9.9"))
    project.write("pointer.cu", THROUGH_A_POINTER)
    big = "int big[80000]; __global__ void k(int* p) { *p = big[*p]; }"
    project.write("shared.cu", f"__shared__ volatile {big}")
    project.write("constant.cu", f"__constant__ {big}")
    modules = [
        module("linked", "compute_90", sources=["k.cu", "other.cu"]),
        module("option", "compute_80", sources="other.cu", options=["-Xptxas=--no-such"]),
        *(module(name, "compute_80", sources=f"{name}.ptx") for name in ("typo", "next")),
        *(module(name, "compute_80", sources=f"{name}.cu") for name in ("shared", "constant")),
        module("specific", "compute_90a"),
        module("relocatable", "compute_90", options=["-rdc=true"]),
        module("pointer", "compute_80", sources="pointer.cu"),
    ]
    project.manifest("".join(modules), HEAD)
    options = {"env": toolchain_env(cuda)} if cuda else {}
    said = told(project.build(*["--cuda", cuda] * bool(cuda), **options))
    expected = {
        "linked": "wgmma",
        "option": "no-such",
        "typo": "move",
        "shared": "too much shared data",
        "constant": "too much global constant data",
        "next": "unchecked: nvJitLink",
    }
    assert said.keys() == expected.keys()
    for name, words in expected.items():
        assert words in said[name]["message"]


def test_supports_fails_where_it_counts_on_that_image(project):
    project.write("k.cu", HOPPER)
    project.write("next.ptx", ptx("9.9"))
    both = "sm_90a compute_90"
    modules = [
        module("later", both, "sm_90 sm_100 sm_120"),
        module("hopper", both, "sm_90"),
        module("some", both, driver="99.0"),
        module("none", "compute_90", driver="99.0"),
        module("unchecked", "compute_90", "sm_90", sources="next.ptx"),
    ]
    project.manifest("".join(modules), HEAD)
    project.build("--dry-run")
    for flags in ([], ["--dry-run"]):
        errors = told(project.build(*flags, status=1), "error")
        assert errors.keys() == {"later", "none"}
        assert "on sm_100, sm_120: its compute_90 image cannot" in errors["later"]["message"]
        assert "on any GPU" in errors["none"]["message"]
        assert not (project.out / "index.json").exists()


def test_another_checkout_takes_the_verdict_from_the_remote_cache(project, new_project, tmp_path):
    project.write("k.cu", HOPPER)
    project.manifest(module("k", "compute_90"))
    project.build("--remote-cache", tmp_path / "remote")
    run = new_project("second", project.root).build("--remote-cache", tmp_path / "remote")
    assert {each["status"] for each in run.events("job")} == {"cached"}
    assert "wgmma" in told(run)["k"]["message"]


def test_a_group_is_built_apart_so_that_only_the_variant_at_fault_is_lost(project):
    project.write("k.cu", f"__global__ void k() {{ if constexpr (N == 2) {FENCE} }}")
    project.manifest(module("k", "compute_90", merge=2) + "matrix.N = [1, 2, 3, 4]", HEAD)
    for _ in range(2):
        run = project.build()
        assert [each["variant"] for each in run.events("diagnostic")] == [{"N": "2"}]
        assert "k is not merged: its compute_90 image cannot be assembled" in run.stderr
        assert len({entry["file"] for entry in project.index()["modules"]}) == 3
    assert run.compiled == 0


@pytest.mark.parametrize(
    ("archs", "others", "is_assembled"),
    [
        ("sm_80 sm_90", {}, False),
        ("sm_90 compute_90", {}, False),
        ("sm_90 compute_90", {"lto": True}, False),
        ("compute_90", {"options": ["-rdc=true"]}, False),
        ("sm_90a compute_90", {}, True),
        ("sm_90 compute_80", {}, True),
        ("sm_90 compute_90", {"sources": ["k.cu", "other.cu"]}, True),
    ],
)
def test_only_ptx_that_no_cubin_vouches_for_has_a_new_key(
    project, planned, archs, others, is_assembled
):
    """Earlier releases stored every fatbin under the key without the check."""
    project.write("other.cu", storing(1, "other"))
    (job,) = planned(module("k", archs, **others)).fatbins
    job.identity = str
    known = {each: Result("digest", 1) for each in job.needs}
    settings = job.compress, job.ptxas_options, job.relocatable
    unchecked = key_of("fatbin", "", job.archs, settings, ["digest"] * len(job.needs))
    assert (job.key(known) != unchecked) == is_assembled
