"""The index's figures, against cuobjdump's."""

import re

import pytest

from batchjit_workers.images.symbols import demangle
from support import CONFIGS, cuobjdump, toolchain_env

# 48 live values do not fit in 32 registers.
SPILLING = """
extern "C" __global__ void __maxnreg__(32) spills(float* data, int rounds) {
  float v[48];
  #pragma unroll
  for (int i = 0; i < 48; i++) v[i] = data[threadIdx.x + i * 1024];
  #pragma unroll 1
  for (int r = 0; r < rounds; r++) {
    #pragma unroll
    for (int i = 0; i < 48; i++) v[i] = v[i] * v[(i + 7) % 48] + v[(i + 13) % 48];
  }
  #pragma unroll
  for (int i = 0; i < 48; i++) data[threadIdx.x + i * 1024] = v[i];
}
"""
KERNELS = """
__device__ float lookup(float x, int i);
extern "C" __global__ void calls(float* data, int i) { *data = lookup(*data, i); }
extern "C" __global__ void lean(int* data) { *data = 1; }
extern "C" __global__ void tile(float* data) {
  __shared__ float t[300];
  t[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = t[299 - threadIdx.x];
}
extern "C" __global__ void dynamic(float* data) {
  extern __shared__ float d[];
  d[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = d[299 - threadIdx.x];
}
"""
LOOKUP = """
__device__ __noinline__ float lookup(float x, int i) {
  volatile float table[40];
  for (int j = 0; j < 40; j++) table[j] = x * j;
  return table[i];
}
"""


def three_ways(project, archs, kernels=SPILLING + KERNELS, callee=LOOKUP):
    """Write the same kernels as a plain, a linked and an LTO module."""
    project.write("kernels.cu", kernels)
    project.write("callee.cu", callee)
    project.write("whole.cu", kernels + callee)
    modules = """
        [modules]
        plain = { sources = "whole.cu" }
        linked = { sources = ["kernels.cu", "callee.cu"] }
        lto = { sources = ["kernels.cu", "callee.cu"], lto = true }
        """
    project.manifest(modules, head=f'name = "test"\n[defaults]\narchs = "{archs}"\n')


def dumped(path, arch):
    text = cuobjdump("-res-usage", "-arch", arch, path)
    rows = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", text)
    return {name: tuple(map(int, figures)) for name, *figures in rows}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cuda", "archs"), [(None, "80 90 120"), ("13.0", "90"), ("12.9", "100"), ("12.6", "90")]
)
def test_figures_agree_with_cuobjdump(project, cuda, archs):
    three_ways(project, archs)
    project.build(*["--cuda", cuda] * bool(cuda), env=cuda and toolchain_env(cuda))
    for module in ("plain", "linked", "lto"):
        images = project.entry(module)["images"]
        assert [image["arch"] for image in images] == [f"sm_{each}" for each in archs.split()]
        for image in images:
            ours, theirs = image["resources"], dumped(project.fatbin(module), image["arch"])
            assert ours.keys() == {"spills", "calls", "lean", "tile", "dynamic"}
            reserved = 0 if image["arch"] == "sm_80" else 1024
            for name, (registers, stack, shared) in ((name, theirs[name]) for name in ours):
                assert (ours[name]["registers"], ours[name]["stack_bytes"]) == (registers, stack)
                assert ours[name]["static_shared_bytes"] == max(shared - reserved, 0)
            assert ours["tile"]["static_shared_bytes"] == 300 * 4
            assert ours["calls"]["stack_bytes"] >= 40 * 4
            assert [name for name in ours if ours[name]["spill_bytes"]] == ["spills"]
            assert ours["spills"]["stack_bytes"] >= (48 - 32) * 4


@pytest.mark.slow
def test_a_callees_spills_count_for_the_kernels_that_reach_it(project):
    kernels = """
        __device__ void heavy(float* data, int rounds);
        extern "C" __global__ void calls(float* data, int rounds) { heavy(data, rounds); }
        extern "C" __global__ void lean(int* data) { *data = 1; }
        """
    heavy = re.sub(r"extern.*spills", "__device__ __noinline__ void heavy", SPILLING)
    three_ways(project, "80", kernels, heavy)
    manifest = project.root / "batchjit.toml"
    capped = '[defaults]\noptions = ["--maxrregcount=32"]'
    manifest.write_text(manifest.read_text().replace("[defaults]", capped))
    project.build()
    for module in ("plain", "linked", "lto"):
        resources = project.entry(module)["images"][0]["resources"]
        assert resources["calls"]["spill_bytes"] > 0, module
        assert resources["lean"]["spill_bytes"] == 0, module


@pytest.mark.slow
@pytest.mark.parametrize("cuda", [None, "13.0"])
def test_with_recursion_the_stack_is_the_kernels_own_frame(project, cuda):
    kernels = """
        __device__ int fib(const int* table, int n);
        extern "C" __global__ void k(int* data, int i) {
          int own[16];  // Another source gets its address, so any compiler keeps it in memory.
          for (int j = 0; j < 16; j++) own[j] = data[j];
          *data = fib(own, i);
        }
        """
    fib = "__device__ __noinline__ int fib(const int* t, int n) { return n < 2 ? t[n] : fib(t, n - 1) ^ t[fib(t, n - 2)]; }"
    three_ways(project, "80", kernels, fib)
    project.build("--module", "linked", env=cuda and toolchain_env(cuda))
    assert "STACK:UNKNOWN" in cuobjdump("-res-usage", project.fatbin("linked"))
    listing = cuobjdump("-elf", project.fatbin("linked"))
    (frame,) = re.findall(r"function: k\(\w+\)\s+frame size: (\w+)", listing)
    stack = project.entry("linked")["images"][0]["resources"]["k"]["stack_bytes"]
    assert stack == int(frame, 16) >= 16 * 4


@pytest.mark.slow
@pytest.mark.parametrize("cuda", [None, "12.9"])
def test_the_device_runtimes_own_kernels_are_not_listed(new_project, cuda):
    project = new_project("linked", copy_of=CONFIGS / "linked")
    flags = ["--module", "nested", "--arch", "90", *["--cuda", cuda] * bool(cuda)]
    project.build(*flags, env=cuda and toolchain_env(cuda))
    assert any("memset" in symbol for symbol in dumped(project.fatbin("nested"), "sm_90"))
    entry = project.entry("nested")
    assert list(entry["kernels"]) == list(entry["images"][0]["resources"])
    assert list(entry["kernels"]) == ["fill_row", "fill_rows"]


@pytest.mark.parametrize("source", ["_f0f217c9_4_a_cu__Z3runPi", "_f0f217c9_4_a_cu_5e1a7c02"])
def test_a_static_kernel_is_named_whatever_nvcc_calls_its_source(source):
    assert demangle(f"__nv_static_{len(source)}_{source}__Z4zeroPi") == "zero(int*)"
