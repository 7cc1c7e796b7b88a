"""A compile whose kernels have not changed runs only its front end."""

import pytest

from batchjit.cache.codes import Codes
from batchjit.cache.store import Store
from batchjit_workers.nvcc import steady
from demand.helpers import Watched
from support import HALF, storing

HEADER = "#pragma once\n__device__ inline int value() { return 7; }\n"
SOURCE = '#include "v.h"\n' + storing("value()")
K = "[modules.k]\nsources = 'k.cu'\n"
# Its back end takes a second or so, and its front end next to nothing.
HEAVY = """extern "C" __global__ void k(float* out) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 60; i++) sum = sinf(sum + out[i]);
  *out = sum;
}
"""


@pytest.fixture
def project(project):
    project.write("v.h", HEADER)
    project.write("k.cu", SOURCE)
    return project


def reused(run):
    return run.summary["reused"]


def said(run):
    return [(each["line"], each["message"]) for each in run.events("diagnostic")]


def test_code_is_kept_until_it_changes(compiler, project, always_keeping):
    project.manifest(K)
    assert reused(project.build()) == 0

    project.write("v.h", HEADER + "enum Unused { ONE };\n")
    run = project.build("--explain")
    assert (run.compiled, reused(run), project.value("k")) == (1, 1, 7)
    assert [job["reused"] for job in run.events("job") if job["kind"] == "compile"] == [True]
    assert [each["kind"] for each in run.events("explain")[0]["reasons"]] == ["header", "reused"]

    project.write("v.h", HEADER.replace("7", "8"))
    assert (reused(project.build()), project.value("k")) == (0, 8)

    # Not only the last state is kept.
    project.write("v.h", HEADER + "struct Unused;\n")
    assert "1 compiled (1 with unchanged code)" in project.run("build").stderr
    assert project.value("k") == 7


@pytest.mark.slow
def test_only_a_compile_that_is_mostly_back_end_is_surveyed(project):
    project.write("heavy.cu", '#include "v.h"\n' + HEAVY)
    project.manifest(f"{K}[modules.heavy]\nsources = 'heavy.cu'\narchs = 80")
    project.build()
    project.write("v.h", HEADER + "struct Unused;\n")
    run = project.build("--explain")
    kinds = {e["module"]: e["reasons"][-1]["kind"] for e in run.events("explain") if e["source"]}
    assert kinds == {"k": "header", "heavy": "reused"}


def test_messages_are_todays_and_those_of_ptxas_come_again(compiler, project, always_keeping):
    kernel = "__global__ void k(int* o) { int idle, a[64]; a[*o] = 1; *o = a[o[1]]; }\n"
    options = "options = ['-Xptxas=--warn-on-local-memory-usage']\n"
    project.manifest(f"{K}archs = 80\n{options}")
    project.write("k.cu", f"{kernel}#warning old\n")
    project.build()
    # NVRTC's code must stay at its line.
    above = "\n\n" * (compiler == "nvcc")
    project.write("k.cu", f"{above}{kernel}#warning new\n")
    run = project.build()
    assert reused(run) == 1
    assert said(run) == said(project.clean_build()[1])
    assert {line for line, _ in said(run)} == {len(above) + 1, len(above) + 2, None}

    project.write("k.cu", f"{kernel}static_assert(false);\n")
    assert 2 in dict(said(project.build(status=1)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["k.cu", "ptxas_k.cu"])
def test_code_that_the_optimizer_spoke_of_is_not_kept(with_nvcc, always_keeping, name):
    project = with_nvcc
    project.manifest(f"[modules.k]\nsources = '{name}'\noptions = ['-opt-info=inline']\n")
    project.write(name, SOURCE)
    first = said(project.build())
    project.write(name, "\n" + SOURCE)
    run = project.build()
    assert reused(run) == 0
    assert said(run) != first


@pytest.mark.slow
def test_code_that_is_not_fully_optimized_is_not_kept(with_nvcc, always_keeping):
    with_nvcc.manifest("[modules.k]\nsources = 'k.cu'\noptions = ['-w', '-Xcicc', '-O0']\n")
    # Only from the second edit on does the fingerprint alone decide.
    for rest in ("; *out = 9", "", "; if (0) *out = 2"):
        with_nvcc.write("k.cu", storing(f"out[1]{rest}"))
        run = with_nvcc.build()
    assert reused(run) == 0
    assert with_nvcc.outputs() == with_nvcc.clean_build()[0]


@pytest.mark.slow
def test_nvcc_keeps_code_that_moved_unless_it_knows_its_line(with_nvcc, always_keeping):
    project = with_nvcc
    lambda_ = (
        "template <class F> __device__ int call(F f) { return f(); }\n"
        "__global__ void other(int* o) { *o = call([&] { return o[1]; }); }\n"
    )
    project.write("k.cu", SOURCE + lambda_)
    project.write("line.cu", '#include "v.h"\n' + storing("__builtin_LINE()"))
    project.write("debug.cu", SOURCE)
    others = "[modules.line]\nsources = 'line.cu'\n[modules.debug]\nsources = 'debug.cu'\n"
    project.manifest(f"{K}{others}options = ['-Xcicc=-generate-line-info']")
    project.build()
    project.write("v.h", "void on_the_host();\n\n" + HEADER)
    for name in ("line.cu", "debug.cu"):
        project.write(name, "\n" + (project.root / name).read_text())
    run = project.build()
    assert [job["module"] for job in run.events("job") if job["reused"]] == ["k"]
    assert project.outputs() == project.clean_build()[0]


def test_a_line_number_in_a_name_counts_as_a_position():
    text = b"int THRUST_3001_NS, fft_1024, other_4012_too;" + b"\n" * 5000
    assert steady.shows_positions(b".shared .b8 __cuda_local_var_4012_7_non_const_x[4];", text)
    assert not steady.shows_positions(
        b"_INTERNAL_12345678_4_k_cu THRUST_3001_NS $L__BB0_4012: fft_1024_param_0", text
    )


@pytest.mark.parametrize(
    ("before", "after", "is_kept"),
    [
        ("typedef int T;", "typedef unsigned T;", False),
        ("typedef int T; __device__ void k(char);", "typedef int T;", False),
        ("typedef int T;", "typedef int T; struct Unused;", True),
    ],
)
def test_parameters_have_todays_types(project, always_keeping, before, after, is_kept):
    project.manifest(K)
    # A macro hides the kernel from the guess that spares NVRTC a second front end.
    kernel = '\n#define KERNEL extern "C" __global__ void\nKERNEL k(T* o) { *o = 1; }'
    for first_line in (before, after):
        project.write("k.cu", first_line + kernel)
        run = project.build()
    assert reused(run) == is_kept
    assert project.outputs() == project.clean_build()[0]


def test_the_earlier_text_is_not_surveyed_through_todays_links(project, always_keeping):
    project.manifest(K)
    source = storing('0\n#include "a.h"\n#include "b.h"\n')
    project.write("k.cu", source)
    (project.root / "b.h").symlink_to(project.write("a.h", "#pragma once\n+ 1\n"))
    project.build()
    assert project.value("k") == 1
    project.write("b.h", "#pragma once\n+ 1\n")
    project.write("k.cu", source + "struct Unused;\n")
    project.build()
    assert project.value("k") == 2


def test_a_merged_group_and_a_pch_keep_code_too(project, always_keeping):
    project.write("k.cu", HALF + '#include "v.h"\n' + storing("value() + N"))
    variants = "sources = 'k.cu'\nmatrix.N = [1, 2, 3, 4]\n"
    project.manifest(f"[modules.k]\n{variants}[modules.m]\n{variants}merge = true")
    assert project.build().pch["used"]
    project.write("v.h", HEADER + "struct Unused;\n")
    run = project.build()
    assert (run.compiled, reused(run)) == (8, 8)
    assert project.outputs() == project.clean_build()[0]


@pytest.mark.slow
def test_jit_keeps_code(project):
    project.manifest(K)
    project.write("k.cu", HEAVY)
    first = Watched(project, arch="80").module("k")
    project.write("k.cu", HEAVY + "struct Unused;\n")
    again = Watched(project, arch="80")
    assert again.module("k").data == first.data
    assert again.of("summary")[0]["reused"] == 1


def test_verify_does_without(project, always_keeping):
    project.manifest(K)
    project.build()
    project.write("v.h", HEADER + "struct Unused;\n")
    project.run("verify")
    assert not always_keeping


def test_the_remote_cache_serves_machines_that_have_none(project, new_project, always_keeping):
    remote = "--remote-cache", project.root.parent / "remote"
    project.manifest(K)
    project.build(*remote)
    for number, expected in enumerate([7, 8, 8]):
        other = new_project(f"other{number}", project.root)
        other.write("v.h", HEADER.replace("7", str(expected)) + f"struct Unused{number};\n")
        assert (reused(other.build(*remote)), other.value("k")) == (number != 1, expected)


def test_the_text_that_a_cold_build_keeps_stays_on_its_machine(project, always_keeping):
    remote = project.root.parent / "remote"
    project.manifest(K)
    project.build("--remote-cache", remote)
    (kept,) = project.cache.glob("*/*/*.codes")
    (state,) = Codes(Store(str(project.cache), 1 << 30, pytest.fail)).states(
        kept.parent.name + kept.stem
    )
    shared = {each.parent.name + each.stem for each in remote.rglob("*.blob")}
    assert state.origin and state.origin not in shared
    assert state.fingerprint and {state.code, state.image} <= shared


def test_a_state_that_has_lost_a_part_is_compiled(project, new_project, always_keeping):
    project.manifest(K)
    project.build()
    blobs = sorted(project.cache.glob("*/*/*.blob"))
    project.write("v.h", HEADER + "struct Unused;\n")
    kept, counts = {path: path.read_bytes() for path in project.cache.glob("*/*/*")}, []
    for blob in blobs:
        project.run("cache", "clear")
        for path in kept.keys() - {blob}:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(kept[path])
        counts.append(reused(project.build()))
        assert project.value("k") == 7
    # It needs its text, its code and its image, and not the fatbin.
    assert sorted(counts) == [0, 0, 0, 1]
