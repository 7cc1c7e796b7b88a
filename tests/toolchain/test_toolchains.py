"""Each supported release of the compilers, from its own wheels."""

import os
import re
import sys

import pytest

from batchjit.errors import ConfigError
from batchjit.toolchain import installation as toolchain
from support import CONFIGS, HALF, TOOLCHAINS, storing, toolchain_env

STANDARD = """
#include <algorithm>
#include <assert.h>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <float.h>
#include <inttypes.h>
#include <initializer_list>
#include <limits.h>
#include <limits>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <type_traits>
#include <utility>
#include <array>
#include <tuple>
using Float = std::numeric_limits<float>;
using Double = std::numeric_limits<double>;
static_assert(FLT_MAX == Float::max() && FLT_MIN == Float::min() && FLT_EPSILON == 0x1p-23f);
static_assert(DBL_MAX == Double::max() && DBL_MIN == Double::min() && DBL_EPSILON == 0x1p-52);
struct Pair { char a; int b; };
static_assert(offsetof(Pair, b) == 4 && sizeof(std::uint64_t) == sizeof(uintptr_t));
static_assert(std::is_same_v<std::int32_t, int> && std::numeric_limits<uint8_t>::max() == UINT8_MAX);
static_assert(INT_MAX == INT32_MAX && FLT_MAX > 1e38 && std::max(1, 2) == 2 && M_PI > 3.14);
extern "C" __global__ void k(float* p, uint n, std::size_t m) {
  assert(p != NULL);
  std::array<float, 2> two{std::sqrt(p[0]), std::fabs(p[1])};
  auto pair = std::make_pair(std::move(two[0]), std::get<0>(std::make_tuple(two[1])));
  *p = std::isnan(pair.first) ? INFINITY : n ? NAN : expf(pair.second) + std::abs(int(m));
  std::printf("%f", *p);
}
"""


@pytest.fixture(params=["12.6", "12.9", "13.0", "newest"])
def release(request, project):
    if request.param != "newest":
        project.env |= toolchain_env(request.param) | {"BATCHJIT_CUDA": request.param[:2]}
    return request.param


@pytest.mark.slow
def test_the_examples_build(project, new_project, release):
    # The wheels of 12.6 have no libcudadevrt.a.
    linked = [f"--module={name}" for name in ("roots", "roots_everywhere", "assembly")]
    linked += ["--module=nested"] * (release != "12.6")
    for name, flags in (
        ("linked", linked),
        ("demo", ["--arch", "80", "--module", "scan", "--no-merge"]),
    ):
        example = new_project(name, CONFIGS / name)
        run = example.build(*flags, env=project.env)
        version = example.index()["toolchain"]["nvrtc"]
        assert version == release or (release == "newest" and version.startswith("13."))
    assert run.pch["created"] == (release != "12.6")
    assert run.stderr.count("has no precompiled headers") == (release == "12.6")


@pytest.mark.slow
def test_headers_are_traced_and_come_from_the_same_major(project, release):
    project.write("v.h", "\ufeff#include <cuda_runtime_api.h>\n#define V (CUDART_VERSION / 1000)\n")
    project.write("k.cu", '#include "v.h"\n' + storing("V"))
    project.manifest("[modules.k]\nsources = 'k.cu'")
    project.build()
    assert project.value("k") == (12 if release.startswith("12") else 13)
    project.write("v.h", "#define V 5\n")
    assert (project.build().compiled, project.value("k")) == (1, 5)


@pytest.mark.slow
def test_the_standard_headers_have_stand_ins(project, release):
    project.write("k.cu", STANDARD)
    project.manifest("[modules.k]\nsources = 'k.cu'")
    assert project.build().events("diagnostic") == []


@pytest.mark.slow
def test_a_pch_gives_the_same_bytes(project, release):
    if release == "12.6":
        pytest.skip("NVRTC 12.6 has no PCH")
    project.write(
        "k.cu", HALF + "namespace { __device__ int hidden; }\n" + storing("NT + hidden++")
    )
    project.manifest("[modules.k]\nsources = 'k.cu'\nmatrix.NT = [1, 2, 3]\narchs = 90")
    assert project.build("-j", "1").pch["used"] == 3
    assert project.outputs() == project.clean_build()[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "setting", "said"),
    [
        ("12.6", "archs = 100", "modules.k.archs: NVRTC 12.6 cannot build for sm_100; that needs NVRTC 12.8"),
        ("12.6", "archs = '100f'", "that needs NVRTC 12.9"),
        ("13.0", "std = 23", "modules.k.std: .* that needs NVRTC 13.4"),
        ("13.0", "archs = 70", "CUDA 12 has it"),
        ("13.0", "options = '--bogus'", "modules.k.options: NVRTC 13.0 does not take --bogus"),
    ],
)  # fmt: skip
def test_what_a_release_lacks_is_refused(project, version, setting, said):
    project.manifest(f"[modules.k]\ncode = '''{storing(1)}'''\n{setting}")
    run = project.build("--cuda", version, status=2, env=toolchain_env(version))
    assert re.search(said, run.stderr)
    assert run.compiled == 0


@pytest.mark.slow
def test_cutlass_builds_over_several_tiles_with_a_pch(new_project):
    paths = [toolchain_env(name)["PYTHONPATH"] for name in ("13.0", "cutlass")]
    gemms = new_project("gemms", CONFIGS / "cutlass")
    run = gemms.build("-j", "1", env={"PYTHONPATH": ":".join(paths)})
    # Two merged groups of two, and the spot check.
    assert (run.compiled, run.pch["created"], run.pch["used"]) == (4, 1, 3)
    assert len({entry["sha256"] for entry in gemms.index()["modules"]}) == 2


def test_a_conda_or_system_toolkit_is_found(tmp_path, monkeypatch):
    toolchain_env("13.0")
    (tmp_path / "targets").mkdir()
    (tmp_path / "targets/x86_64-linux").symlink_to(TOOLCHAINS / "13.0/nvidia/cu13")
    (tmp_path / "lib64").symlink_to("targets/x86_64-linux/lib")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    monkeypatch.setattr(sys, "path", [])
    found = toolchain.find(None)
    assert all(
        each.startswith(str(tmp_path))
        for each in [found.libraries.nvrtc, *found.headers.values()][:3]
    )


def test_doctor_shows_what_is_loaded_and_fixes_a_gap(project):
    said = project.run("doctor").stderr
    assert re.search(rf"nvrtc +13\.\d+ +{re.escape(toolchain.find(None).libraries.nvrtc)}", said)
    assert re.search("header trace +yes", said)
    assert (
        "pip install 'nvidia-cuda-nvrtc==13.99.*'"
        in project.run("doctor", "--cuda", "13.99", status=2).stderr
    )


@pytest.mark.parametrize(
    ("version", "wheel"),
    [
        ("12.9", "nvidia-cuda-cccl-cu12"),
        ("13", "nvidia-cuda-cccl"),
        ("13.2", "nvidia-cuda-cccl"),
        ("13.4", "cuda-toolkit[cccl]"),
        ("13.10", "cuda-toolkit[cccl]"),
    ],
)
def test_cccl_is_asked_for_by_a_name_that_has_cudas_number(version, wheel):
    assert toolchain.install_command(["cccl"], version) == f"pip install '{wheel}=={version}.*'"


def test_other_systems_get_a_clear_message(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(ConfigError, match="Linux only"):
        toolchain.find(None)


@pytest.mark.slow
def test_without_the_trace_builds_stay_right(project, tmp_path):
    """The fault is injected: the table of imports comes up empty."""
    (tmp_path / "site").mkdir()
    fault = "from batchjit_workers.images import elf\nelf.Elf.imports = lambda self: ()\n"
    (tmp_path / "site/sitecustomize.py").write_text(fault)
    project.env |= {
        "PYTHONPATH": str(tmp_path / "site"),
        "BATCHJIT_CACHE_DIR": os.fspath(tmp_path / "empty"),
    }
    project.write("k.cu", HALF + '#include "v.h"\n#include <stdint.h>\n' + storing("V + NT"))
    project.manifest("[modules.k]\nsources = 'k.cu'\nmatrix.NT = [1, 2]")
    for value in (10, 20):
        project.write("v.h", f"#define V {value}\n")
        run = project.build()
        assert (run.compiled, run.pch["created"], project.value("k", NT=1)) == (2, 0, value + 1)
        assert "cannot see which headers" in run.stderr
