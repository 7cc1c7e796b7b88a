"""`batchjit init`."""

import json
import re
import tomllib

import pytest

from batchjit.cli.init import folder
from batchjit.cli.init.toolkit import Toolkit
from batchjit.manifest import load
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
    # The trials are in the cache, so only the file that NVRTC refused at once is left.
    assert project.build("--arch", "sm_80").compiled == 1
    kernels = {entry["name"]: list(entry["kernels"]) for entry in project.index()["modules"]}
    assert (kernels["guarded"], kernels["instance"]) == (["fill<3>"], ["fill<5>"])


def defined(macro):
    return f"#ifdef {macro}\n#define V 1\n#else\n#define V 2\n#endif\n"


def init_from(project, flags_by_file):
    entries = [
        {"directory": ".", "file": name, "command": f"nvcc {flags} -c {name}"}
        for name, flags in flags_by_file.items()
    ]
    project.write("compile_commands.json", json.dumps(entries))
    return project.run("init", "--from", ".").stderr


@pytest.mark.slow
def test_nvrtc_is_chosen_only_where_its_code_is_nvccs(project):
    shared = "__global__ void k(long* p) { __shared__ int s[V]; s[*p] = 1; *p = s[p[1]]; }"
    sources = {
        "same": defined("__GNUC__") + "#include <cstdint>\n__global__ void k(int64_t*) {}",
        "math": defined("M_PI") + storing("V"),
        "flag": defined("__OPTIMIZE__") + shared,
        "data": defined("__GNUC__") + "__constant__ int unused = V;\n" + storing(1),
        "later": defined("__GNUC__") + storing("__CUDA_ARCH__ < 900 ? 0 : V"),
        "extra": "#ifdef __CUDACC_RTC__\n" + storing(1, "more") + "#endif\n" + storing(1),
        "broken": "#ifndef __CUDACC_RTC__\n#include <gone.h>\n#endif\n" + storing(1),
    }
    for name, text in sources.items():
        project.write(f"{name}.cu", text)
    flags = {f"{name}.cu": "-O3 -arch=compute_90" for name in sources}
    flags["later.cu"] = "-arch=sm_80 -gencode arch=compute_90,code=compute_90"
    said = init_from(project, flags)
    assert "do without: -O3" in said and "unchecked" not in said
    assert "do not build with nvcc yet: broken.cu" in said
    modules = load.load(str(project.root / "batchjit.toml")).modules
    assert [each.name for each in modules if each.settings.compiler == "nvrtc"] == ["same"]
    (kept,) = (each for each in modules if "-O3" in each.settings.options)
    assert (kept.settings.compiler, kept.settings.std) == ("nvcc", "gnu++17")
    text = (project.root / "batchjit.toml").read_text()
    assert "later.cu gives other code or data for k on sm_90" in text


@pytest.fixture
def guessed(project):
    def guess():
        guess.said, names = [], folder.files_in(project.root)
        modules = folder.modules(names, project.root, Toolkit(None), guess.said.append)
        return {each.name: [f.path for f in each.settings.include_dirs] for each in modules}

    return guess


def test_each_source_gets_the_header_nearest_to_it(project, guessed):
    for name in ("one", "two"):
        project.write(f"{name}/include/config.h", "")
        project.write(f"{name}/src/{name}.cu", "#include <all.h>\n" + storing(1))
    project.write("common/all.h", '#include "config.h"\n#include <cuda_fp16.h>\n')
    project.write("stubs/cuda_fp16.h", "")
    assert guessed() == {"one": ["one/include", "common"], "two": ["two/include", "common"]}
    assert "config.h from two/include" in guessed.said[0]
    assert "cuda_fp16.h from the compiler's own" in guessed.said[0]


def test_each_file_gets_a_module_or_is_named(project, guessed):
    project.write("src/whole.cu", '#include "part.cu"\n' + storing(1))
    project.write("src/part.cu", storing(2, "part"))
    project.write("src/host.cu", "int main() {}")
    project.write("tests/check.cu", '#include "../src/whole.cu"\n')
    assert list(guessed()) == ["whole", "check"]
    named = [each.rpartition(": ")[2] for each in guessed.said]
    assert named == ["src/host.cu", "src/part.cu (in src/whole.cu)"]


@pytest.mark.slow
def test_without_nvcc_a_file_that_may_hide_a_kernel_is_still_given_to_it(project):
    guard = "#ifndef __CUDACC_RTC__\n{}\n#endif\n"
    project.write("guarded.cu", GUARDED)
    project.write("hidden.cu", storing(1) + guard.format(storing(2, "other")))
    project.write("harmless.cu", guard.format("#include <cstdio>") + storing(1))
    project.write("v.h", defined("__GNUC__"))
    project.write("tests.cu", '#include "v.h"\n' + storing("V"))
    said = project.run("init", env={"NVCC_CCBIN": str(project.root / "no-such-compiler")}).stderr
    need_nvcc = dict.fromkeys(["guarded", "hidden", "tests"], "nvcc")
    assert compilers(project) == {"harmless": "nvrtc", **need_nvcc}
    assert "v.h tests __GNUC__" in (project.root / "batchjit.toml").read_text()
    assert re.search(r"unchecked.*no-such-compiler is not installed: harmless.cu\n", said)
