"""Generated sources on a real GPU: clusters, cooperation, tensor maps, and letting go of code."""

import subprocess
import sys

import pytest

import batchjit
from support import CONFIGS, needs_gpu

pytestmark = needs_gpu

SOURCE = """
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__global__ void ranks(int* out) { out[blockIdx.y * gridDim.x + blockIdx.x] = cg::this_cluster().block_rank(); }
__global__ void __cluster_dims__(2, 1, 1) pairs(int* out) { out[blockIdx.x] = cg::this_cluster().block_rank(); }
__global__ void count(int* out) {
  atomicAdd(out, 1);
  cg::this_grid().sync();
  if (blockIdx.x + threadIdx.x == 0) out[1] = out[0];
}
__global__ void first(int* flag, int* out) {
  asm volatile("griddepcontrol.launch_dependents;");
  for (long start = clock64(); !*(volatile int*)flag && clock64() - start < 400000000;) {}
  *out = *(volatile int*)flag;
}
__global__ void second(int* flag) { *(volatile int*)flag = 1; }
"""
SLOW = "__global__ void slow(int* out) { for (long t = clock64(); clock64() - t < TICKS;) {} *out += N; }"


@pytest.fixture(scope="module")
def torch():
    found = pytest.importorskip("torch")
    if found.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs a GPU of sm_90 or newer")
    return found


@pytest.fixture(scope="module")
def library(tmp_path_factory, torch):
    return batchjit.jit({"name": "test"}, cache_dir=tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def module(library):
    return library.compile(SOURCE)


@pytest.fixture
def out(torch):
    return torch.zeros(16, dtype=torch.int32, device="cuda")


def test_the_grid_counts_blocks_whatever_the_cluster(module, out):
    for grid, cluster, expected in [
        (16, 2, [0, 1] * 8),
        ((4, 4), (2, 2, 1), [0, 1, 0, 1, 2, 3, 2, 3] * 2),
        (16, 16, list(range(16))),
        (16, None, [0] * 16),
    ]:
        module.launch("ranks", grid, 1, out, cluster=cluster)
        assert out.tolist() == expected
    module.launch("pairs", 16, 1, out, cluster=2)
    assert out.tolist() == [0, 1] * 8


def test_a_cluster_that_cannot_be_says_why(module, out):
    with pytest.raises(ValueError, match=r"does not divide the grid .* up to \(4, 1, 1\)"):
        module.launch("ranks", 3, 1, out, cluster=2)
    with pytest.raises(ValueError, match=r"has __cluster_dims__\(2, 1, 1\)"):
        module.launch("pairs", 4, 1, out, cluster=4)
    with pytest.raises(RuntimeError, match="does not divide the grid"):
        module.launch("pairs", 3, 1, out)
    with pytest.raises(RuntimeError, match="is too large here"):
        module.launch("ranks", 64, 1, out, cluster=64)


def test_a_cooperative_grid_runs_at_once_or_names_its_limit(module, out):
    with pytest.raises(ValueError, match=r"room for at most \d+") as refusal:
        module.launch("count", 1 << 20, 256, out, cooperative=True)
    most = int(str(refusal.value).partition("at most ")[2].partition(";")[0])
    with pytest.raises(ValueError, match="room for at most"):
        module.launch("count", most + 1, 256, out, cooperative=True)
    module.launch("count", most, 256, out, cooperative=True)
    assert out[1].item() == most * 256


@pytest.mark.parametrize("programmatic", [False, True])
def test_a_programmatic_launch_overlaps_the_kernel_before(module, out, torch, programmatic):
    module.launch("second", 1, 1, out[2:])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        module.launch("first", 1, 1, out, out[1:])
        module.launch("second", 1, 1, out, programmatic=programmatic)
    torch.cuda.synchronize()
    assert out[1].item() == programmatic


def test_code_that_is_let_go_finishes_and_then_leaves_the_gpu(library, out):
    library.compile(SLOW, defines={"TICKS": 400000000, "N": 7}).launch("slow", 1, 1, out)
    library.compile(SLOW, defines={"TICKS": 1, "N": 9}).launch("slow", 1, 1, out[1:])
    assert out[0].item() == 7
    from cuda.bindings import driver

    module = library.compile("__device__ char room[64 << 20];", kernels=["&room"])
    address, _ = module.variable("&room")
    assert not driver.cuMemGetAddressRange(address)[0]
    del module
    library.compile(SLOW, defines={"TICKS": 1, "N": 8}).launch("slow", 1, 1, out)
    assert driver.cuMemGetAddressRange(address)[0]


def test_a_graph_keeps_its_code_when_modules_are_let_go(library, out, torch):
    captured, other = (library.compile(SLOW, defines={"TICKS": 1, "N": n}) for n in (1, 100))
    captured.launch("slow", 1, 1, out[1:])
    other.launch("slow", 1, 1, out[1:])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured.launch("slow", 1, 1, out)
        del captured, other
    for _ in range(3):
        graph.replay()
    assert out[0].item() == 3


def test_the_example_loads_tiles_through_a_tensor_map(torch, tmp_path):
    command = [sys.executable, CONFIGS / "generated/transpose.py"]
    printed = subprocess.check_output(command, text=True, cwd=tmp_path)
    assert printed.count(": right") == 2
