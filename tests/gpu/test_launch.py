"""`module.launch` on a real GPU, with the real array libraries."""

import ctypes
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import batchjit
from support import needs_gpu

pytestmark = needs_gpu

SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
struct alignas(64) Line { float slope; int offset; };
struct Big { int a[2000]; };
extern "C" __global__ void axpy(const float* x, const float* y, float* out, float a, int n) {
  if (threadIdx.x < n) out[threadIdx.x] = a * x[threadIdx.x] + y[threadIdx.x];
}
extern "C" __global__ void mixed(double* out, bool b, __half h, signed char c, Line line,
                                 __nv_bfloat16 f, unsigned long long u, double d) {
  double all[] = {double(b), float(h), double(c), line.slope, double(line.offset), float(f), double(u), d};
  for (int i = 0; i < 8; ++i) out[i] = all[i];
}
extern "C" __global__ void big(char c, Big b, int* out) { *out = b.a[1999] + c; }
template <class T> __global__ void add(T* x, T step) { x[threadIdx.x] += step; }
extern "C" __global__ void shape(unsigned* out) {
  out[0] = gridDim.x * 100 + gridDim.y * 10 + gridDim.z;
  out[1] = blockDim.x * 100 + blockDim.y * 10 + blockDim.z;
}
extern "C" __global__ void shared(int* out, int last) {
  __shared__ volatile int fixed[256];
  extern __shared__ volatile int dynamic[];
  dynamic[last] = fixed[last % 256] = last;
  *out = dynamic[last];
}
extern "C" __global__ void nothing() {}
#if __CUDA_ARCH__ >= 800
extern "C" __global__ void varies(double* out, double x) { *out = x; }
#else
extern "C" __global__ void varies(double* out, float x) { *out = -x; }
#endif
"""
MANIFEST = """
name = "test"
emit = ["python"]
[modules.k]
sources = ["k.cu"]
archs = ["sm_75", "sm_{arch}"]
kernels = ["add<float>", "add<__nv_bfloat16>"]
[modules.lto]
sources = ["k.cu"]
archs = ["sm_{arch}"]
lto = true
"""


class Line(ctypes.Structure):
    _fields_ = [("slope", ctypes.c_float), ("offset", ctypes.c_int), ("rest", ctypes.c_char * 56)]


class Only:
    """An array that speaks one protocol alone."""

    def __init__(self, array, *names):
        for name in names:
            setattr(self, name, getattr(array, name))


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def out(tmp_path_factory, torch):
    folder = tmp_path_factory.mktemp("launch")
    (folder / "k.cu").write_text(SOURCE)
    arch = "{}{}".format(*torch.cuda.get_device_capability())
    (folder / "batchjit.toml").write_text(MANIFEST.format(arch=arch))
    return batchjit.build(folder, no_cache=True).out


@pytest.fixture
def module(out):
    return batchjit.load(out).module("k")


@pytest.mark.parametrize("name", ["k", "lto"])
def test_every_kind_of_scalar_arrives(out, torch, name):
    module, result = batchjit.load(out).module(name), torch.zeros(8, dtype=torch.float64).cuda()
    module.launch("mixed", 1, 1, result, True, 0.5, -3, Line(1.5, 7), 2.5, 1 << 63, 0.1)
    assert result.tolist() == [1, 0.5, -3, 1.5, 7, 2.5, 2.0**63, 0.1]
    module.launch("varies", 1, 1, result, 0.1)
    assert result[0].item() == 0.1
    number = torch.zeros(1, dtype=torch.int32).cuda()
    module.launch("big", 1, 1, 1, np.arange(2000, dtype=np.int32), number)
    assert number.item() == 2000
    module.launch("nothing", 1, 1)


def test_the_index_has_the_drivers_sizes_and_offsets(out, torch):
    from cuda.bindings import driver

    torch.zeros(1).cuda()
    module = batchjit.load(out).module("lto")
    for name in module.kernels:
        handle = module._load(name)[1]
        for position, each in enumerate(module.parameters(name)):
            assert driver.cuKernelGetParamInfo(handle, position)[1:] == (each.offset, each.size)


def test_every_kind_of_array_arrives(module, torch, cupy):
    from cuda.core import Device, LegacyPinnedMemoryResource

    values = torch.zeros(4).cuda()
    same = cupy.from_dlpack(values)
    arrays = [values, torch.nn.Parameter(values), same, values.data_ptr()]
    arrays += [Only(each, "__cuda_array_interface__") for each in (values, same)]
    arrays += [Only(each, "__dlpack__", "__dlpack_device__") for each in (values, same)]
    for array in arrays:
        module.launch("add<float>", 1, 4, array, 1)
    assert values.tolist() == [len(arrays)] * 4

    narrow = torch.ones(4, dtype=torch.bfloat16).cuda()
    for array in (narrow, Only(narrow, "__dlpack__", "__dlpack_device__")):
        module.launch("add<__nv_bfloat16>", 1, 4, array, 0.5)
    assert narrow.tolist() == [2] * 4

    device = Device()
    device.set_current()
    stream = device.create_stream()
    on_device, pinned = (
        device.allocate(16, stream=stream),
        LegacyPinnedMemoryResource().allocate(16),
    )
    stream.wait(device.default_stream)
    module.launch("axpy", 1, 4, values, values, on_device, 1, 4, stream=stream)
    module.launch("axpy", 1, 4, on_device, values, pinned, 2, 4, stream=stream)
    stream.sync()
    assert np.from_dlpack(pinned).view("f4").tolist() == [5 * len(arrays)] * 4


def test_each_kind_of_wrong_argument_is_refused_before_anything_runs(module, torch, cupy):
    good, result = torch.ones(4).cuda(), torch.zeros(4).cuda()
    wrong = [
        (good.double(), TypeError, "of float32, and got one of float64"),
        (cupy.ones(4, "int32"), TypeError, "got one of int32"),
        (Only(good.half(), "__dlpack__", "__dlpack_device__"), TypeError, "got one of float16"),
        (torch.ones(8).cuda()[::2], ValueError, "not contiguous"),
        (cupy.ones((2, 2), "f4").T, ValueError, "not contiguous"),
        (Only(cupy.ones(8, "f4")[::2], "__cuda_array_interface__"), ValueError, "not contiguous"),
        (torch.ones(4), ValueError, "on the host"),
        (np.ones(4, "f4"), ValueError, "on the host"),
        (0.5, TypeError, "takes an array on the GPU"),
    ]
    host, posing = np.ones(4, "f4"), Only(None)
    posing.__cuda_array_interface__ = host.__array_interface__
    wrong.append((posing, ValueError, "on the host"))
    if torch.cuda.device_count() > 1:
        wrong.append((good.to("cuda:1"), ValueError, "on GPU 1"))
    for array, error, message in wrong:
        with pytest.raises(error, match=rf"parameter 2 \(float const\*\) of `axpy` .*{message}"):
            module.launch("axpy", 1, 4, good, array, result, 1, 4)
    with pytest.raises(TypeError, match=r"takes 5 arguments .* and got 4"):
        module.launch("axpy", 1, 4, good, good, result, 1)
    with pytest.raises(ValueError, match=r"parameter 5 \(int\) .* 2147483648 does not fit"):
        module.launch("axpy", 1, 4, good, good, result, 1, 1 << 31)
    with pytest.raises(TypeError, match=r"parameter 2 \(Big\) .* exactly 8000 bytes"):
        module.launch("big", 1, 1, 1, Line(), None)
    with pytest.raises(RuntimeError, match="at most 1024 threads"):
        module.launch("axpy", 1, 2048, good, good, result, 1, 4)
    assert result.tolist() == [0] * 4


def test_the_grid_and_the_block_have_up_to_three_dimensions(module, cupy):
    result = cupy.zeros(2, "uint32")
    module.launch("shape", (2, 3, 4), [np.int64(5), 6], result)
    assert result.tolist() == [234, 561]


def test_large_shared_memory_is_opted_in_to_as_far_as_the_gpu_goes(module, torch):
    result = torch.zeros(1, dtype=torch.int32).cuda()
    most = torch.cuda.get_device_properties().shared_memory_per_block_optin - 1024
    for size in (16, 48 << 10, most, 16):
        module.launch("shared", 1, 1, result, size // 4 - 1, shared_bytes=size)
        assert result.item() == size // 4 - 1
    with pytest.raises(ValueError, match=f"at most {most}"):
        module.launch("shared", 1, 1, result, 0, shared_bytes=most + 1)


def test_a_first_launch_is_captured_from_pytorchs_current_stream(module, torch):
    values, graph = torch.zeros(4).cuda(), torch.cuda.CUDAGraph()
    number = torch.zeros(1, dtype=torch.int32).cuda()
    with torch.cuda.graph(graph):
        module.launch("add<float>", 1, 4, values, 1)
        module.launch("add<float>", 1, 4, values, 10)
        module.launch("shared", 1, 1, number, 15000, shared_bytes=60004)
    assert values.tolist() == [0] * 4
    graph.replay()
    graph.replay()
    assert (values.tolist(), number.item()) == ([22] * 4, 15000)


def test_cupys_current_stream_is_followed_unless_one_is_given(module, torch, cupy):
    values, stream = cupy.zeros(4, "f4"), cupy.cuda.Stream(non_blocking=True)
    tensor, other = torch.zeros(4).cuda(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with stream:
        with pytest.raises(ValueError, match="another stream"):
            module.launch("axpy", 1, 4, values, tensor, values, 1, 4)
        module.launch("add<float>", 1, 4, values, 100, stream=other)
        other.synchronize()
        stream.begin_capture()
        module.launch("add<float>", 1, 4, values, 1)
        module.launch("add<float>", 1, 4, values.data.ptr, 2, stream=stream)
        graph = stream.end_capture()
        assert values.tolist() == [100] * 4
        graph.launch()
        assert values.tolist() == [103] * 4


def test_new_threads_launch_at_once_and_keep_their_own_arguments(module, torch):
    rows = list(torch.zeros(8, 4).cuda())

    def work(number):
        for _ in range(500):
            module.launch("add<float>", 1, 4, rows[number], number)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    assert [row[0].item() for row in rows] == [500 * number for number in range(8)]


def test_the_emitted_package_launches_without_batchjit(out):
    code = """if True:
        import sys; sys.modules["batchjit"] = None
        import cupy, kernels
        values = cupy.ones(2, "f4")
        kernels.module("k").launch("add<float>", 1, 2, values, 2)
        print(values.tolist())
    """
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=out.parent, text=True)
    assert printed == "[3.0, 3.0]\n"


def test_an_index_of_the_first_release_asks_for_exact_values(out, torch, tmp_path):
    old = shutil.copytree(out, tmp_path / "old")
    index = json.loads((old / "index.json").read_text())
    for each in (part for entry in index["modules"] for part in (entry, *entry["images"])):
        each.pop("parameters", None)
    (old / "index.json").write_text(json.dumps(index))
    module, values = batchjit.load(old).module("k"), torch.zeros(4).cuda()
    with pytest.raises(TypeError, match=r"parameter 2 \(4 bytes\) .* exactly 4 bytes"):
        module.launch("add<float>", 1, 4, values, 0.5)
    module.launch("add<float>", 1, 4, values, np.float32(0.5))
    assert values.tolist() == [0.5] * 4
