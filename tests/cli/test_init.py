"""`batchjit init`."""

import tomllib

import pytest

from support import storing


def test_init_makes_a_starter_project_once(project):
    assert project.run("init", "new").stderr.endswith("next: batchjit build new\n")
    assert project.build("new").compiled == 3
    assert "exists already" in project.run("init", "new", status=2).stderr


def test_init_asks_nobody_to_remove_a_file_that_is_no_manifest(project):
    project.write("compile_commands.json", "[]")
    said = project.run("init", "compile_commands.json", status=2).stderr
    assert "is not a folder" in said and "--from" in said
    project.write("pyproject.toml", "[tool.batchjit]\nname = 'k'")
    assert "[tool.batchjit] in pyproject.toml exists" in project.run("init", status=2).stderr


@pytest.mark.slow
def test_init_turns_a_folder_into_a_working_manifest(project):
    project.write(
        "inc/lib/v.cuh", "#include <cstdint>\nconstexpr uint32_t V = 4;\n__device__ int far(int);\n"
    )
    project.write("a/main.cu", "\ufeff#include <lib/v.cuh>\n" + storing("far(V)"))
    project.write("a/far.cu", "__device__ int far(int x) { return x + 1; }\n")
    project.write(
        'b "x"/main.cu', '#include "part.cu"\ntemplate <class T>\n__global__ void generic(T*) {}\n'
    )
    project.write('b "x"/part.cu', storing(2, "part"))
    project.write("build/junk.cu", "junk")
    project.run("init")
    project.build()
    kernels = {entry["name"]: list(entry["kernels"]) for entry in project.index()["modules"]}
    assert kernels == {"a-main": ["k"], 'b "x"-main': ["part"]}
    assert '# kernels = ["generic<...>"]' in (project.root / "batchjit.toml").read_text()


GUARDED = """
template <int N> __global__ void fill(int* p) { *p = N; }
#ifndef __CUDACC_RTC__
void run(int* p) { fill<3><<<1, 1>>>(p); }
#endif
"""


def written(project):
    return tomllib.loads((project.root / "batchjit.toml").read_text())


def compilers(project):
    manifest = written(project)
    usual = manifest["defaults"].get("compiler", "nvrtc")
    return {name: each.get("compiler", usual) for name, each in manifest["modules"].items()}


@pytest.mark.slow
def test_init_tries_each_file_and_leaves_no_kernel_behind(project):
    project.write("plain.cu", storing(1))
    project.write("host.cu", "#include <string>\nstd::string name;\n" + storing(2))
    project.write("guarded.cu", GUARDED)
    project.write("far/fill.cuh", GUARDED.replace("fill<3>", "fill<COUNT>"))
    project.write("far/instance.cu", '#define COUNT 5\n#include "fill.cuh"\n')
    project.write("only_host.cu", "#include <vector>\nint main() {}\n")
    project.write("newer.cu", "#if __CUDA_ARCH__ >= 900\n#include <map>\n#endif\n" + storing(3))
    before = set(project.root.iterdir())
    project.run("init")
    assert set(project.root.iterdir()) - before == {project.root / "batchjit.toml"}
    need_nvcc = dict.fromkeys(["host", "guarded", "instance", "newer"], "nvcc")
    assert compilers(project) == {"plain": "nvrtc", **need_nvcc}
    assert "guarded.cu lacks the kernel fill<3>" in (project.root / "batchjit.toml").read_text()
    # The trials are in the cache, so only the two files that NVRTC refused are left.
    assert project.build("--arch", "sm_80").compiled == 2
    kernels = {entry["name"]: list(entry["kernels"]) for entry in project.index()["modules"]}
    assert (kernels["guarded"], kernels["instance"]) == (["fill<3>"], ["fill<5>"])


@pytest.mark.slow
def test_a_file_that_tests_for_the_host_compiler_stays_with_nvcc(project):
    project.write("v.h", "#ifdef __GNUC__\n#define V 1\n#else\n#define V 2\n#endif\n")
    project.write("tests.cu", '#include "v.h"\n' + storing("V"))
    project.write("plain.cu", "// Also with __GNUC__.\n" + storing(1))
    project.run("init")
    assert compilers(project) == {"tests": "nvcc", "plain": "nvrtc"}
    assert "v.h tests __GNUC__" in (project.root / "batchjit.toml").read_text()


@pytest.mark.slow
def test_without_nvcc_a_file_that_may_hide_a_kernel_is_still_given_to_it(project):
    guard = "#ifndef __CUDACC_RTC__\n{}\n#endif\n"
    project.write("guarded.cu", GUARDED)
    project.write("hidden.cu", storing(1) + guard.format(storing(2, "other")))
    project.write("harmless.cu", guard.format("#include <cstdio>") + storing(1))
    project.run("init", env={"NVCC_CCBIN": str(project.root / "no-such-compiler")})
    assert compilers(project) == {"guarded": "nvcc", "hidden": "nvcc", "harmless": "nvrtc"}
