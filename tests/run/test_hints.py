"""Hints and warnings for sources that were written for nvcc."""

import re

import pytest

from support import storing, toolchain_env


def test_common_stumbles_get_a_hint(project):
    cases = {
        "#include <vector>": 'compiler = "nvcc"',
        "int twice(int x) { return 2 * x; }": "mark it __device__",
        "#include <curand_globals_too.h>": "pip install nvidia-curand",
        "#include <cstdint>": "`std_headers = true`",
        '#error "<cub/cub.cuh> is not supported with NVRTC"': "include only what you use",
        '#include "mine.h"': "`inclde` in `include_dirs` does not exist",
        "__global__ void k(uint n) {}": "<sys/types.h>",
    }
    modules = [f"[modules.m{n}]\ncode = '{code}'\n" for n, code in enumerate(cases)]
    project.manifest("std_headers = false\ninclude_dirs = 'inclde'\n" + "".join(modules))
    run = project.build("--keep-going", status=1)
    hints = {event["module"]: event["hint"] for event in reversed(run.events("diagnostic"))}
    assert all(hint in hints[f"m{n}"] for n, hint in enumerate(cases.values())), hints


def test_a_template_that_is_not_listed_draws_a_warning(project):
    project.manifest("[modules.k]\ncode = 'template <class T> __global__ void t(T*) {}'")
    assert "k holds no kernel" in project.build().stderr


def hints_for(project, sources, head="", **options):
    """Build one module for each source, and give each one's first hint."""
    for number, source in enumerate(sources):
        project.write(f"m{number}.cu", source)
    modules = [f"[modules.m{n}]\nsources = 'm{n}.cu'\n" for n in range(len(sources))]
    project.manifest(head + "".join(modules))
    run = project.build("--keep-going", status=1, **options)
    errors = [each for each in run.events("diagnostic") if each["severity"] == "error"]
    hints = {event["module"]: event["hint"] for event in reversed(errors) if event.get("hint")}
    return [hints[f"m{n}"] for n in range(len(sources))]


@pytest.mark.slow
def test_the_header_that_a_hint_names_mends_the_source(project):
    uses = [
        "INFINITY + M_PI + HUGE_VALF",
        "pow(x, 2.0)",
        "sqrt(threadIdx.x)",
        "std::expf(x)",
        "sizeof(int64_t)",
        "sizeof(std::uint8_t)",
        "sizeof(FILE*)",
        "sizeof(uint)",
        "INT_MAX",
        "FLT_MAX",
        "offsetof(int2, y)",
        "std::max(1, 2)",
        "(cudaGridDependencySynchronize(), 0)",
    ]
    sources = [f"__global__ void k(float* p, float x) {{ *p = {each}; }}\n" for each in uses]
    headers = [re.search(r"include (<.*?>)", each)[1] for each in hints_for(project, sources)]
    for number, header in enumerate(headers):
        project.write(f"m{number}.cu", f"#include {header}\n{sources[number]}")
    assert project.build("--arch", "compute_90").events("diagnostic") == []


def test_host_code_points_to_nvcc_and_no_installed_wheel_is_advised(project):
    host = [
        "#include <cuda_profiler_api.h>",
        "#include <iosfwd>",
        "#include <atomic>",
        "__host__ void run() {}",
        "__global__ void k() {}\nvoid run() { k<<<1, 1>>>(); }",
    ]
    *for_host, own = hints_for(project, [*host, '#include "cuda_utils.h"'])
    assert all('compiler = "nvcc"' in each for each in for_host), for_host
    assert "<cuda/std/atomic>" in for_host[2]
    assert "include_dirs" in own
    assert "pip install" not in own


@pytest.mark.slow
def test_the_hints_for_a_launch_in_a_kernel_and_for_wide_integers_mend_the_source(project):
    launch = "__global__ void a() {}\n__global__ void b() { a<<<1, 1>>>(); }\n"
    hints = hints_for(project, [launch, "__global__ void k(__int128* p) { *p = 1; }"])
    project.write("m0.cu", f"#include {re.search('<.*?>', hints[0])[0]}\n{launch}")
    settings = [re.search(r"\w+ = \[.*\]", hint)[0] for hint in hints]
    modules = [f"[modules.m{n}]\nsources = 'm{n}.cu'\n{each}\n" for n, each in enumerate(settings)]
    project.manifest("".join(modules))
    project.build("--arch", "sm_80")
    assert {"a", "b"} <= set(project.entry("m0")["kernels"])


@pytest.mark.slow
def test_the_hints_about_namespace_std_mend_the_source(project):
    head = "#include <limits>\n#include <type_traits>\nstruct H {};\n"
    inside = head + "namespace std { template <> struct is_empty<H> {}; }\n"
    opened = head + "namespace std { template <> struct numeric_limits<H> {}; }\n"
    opened += "using namespace std;\n" + storing("numeric_limits<int>::digits")
    both = "#include <cmath>\n#include <cuda/std/cmath>\nusing namespace std;\n" + storing(
        "sqrt(2.0f)"
    )
    hints = hints_for(project, [inside, opened, both])
    assert "std:: before this name" in hints[2]
    project.write("m2.cu", both.replace("sqrt", "std::sqrt"))
    assert "outside the namespace" in hints[0]
    assert "with std:: before it" in hints[1]
    project.write("m0.cu", head + "template <> struct std::is_empty<H> {};\n" + storing(1))
    project.write("m1.cu", opened.replace("numeric_limits<int>", "std::numeric_limits<int>"))
    project.build()


@pytest.mark.slow
def test_cutlass_with_too_new_a_cccl_names_the_versions_that_work(project):
    head = "include_dirs = [{ package = 'cutlass_library', path = 'source/include' }]\n"
    head += "options = ['-default-device']\n"
    source = "#include <cute/container/array.hpp>\n" + storing(1)
    cutlass = toolchain_env("cutlass")
    (hint,) = hints_for(project, [source], head, env=cutlass)
    assert "CUDA 13.0" in hint
    project.build(
        env={"PYTHONPATH": f"{toolchain_env('13.0')['PYTHONPATH']}:{cutlass['PYTHONPATH']}"}
    )
