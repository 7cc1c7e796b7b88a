"""The examples' kernels on a real GPU, against NumPy, and under the debugger."""

import ctypes
import shutil
import subprocess
import sys

import numpy as np
import pytest

import batchjit
from plan.test_tuning import KERNEL
from support import CONFIGS, needs_gpu

pytestmark = needs_gpu


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


def built(tmp_path_factory, name):
    out = tmp_path_factory.mktemp(name)
    return batchjit.load(batchjit.build(CONFIGS / name, out=out, no_cache=True).out)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return built(tmp_path_factory, "demo")


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    return built(tmp_path_factory, "linked")


@pytest.fixture
def launch(cupy):
    def run(module, name, grid, block, *arguments):
        """Returns the array arguments as they are afterwards."""
        values = [cupy.asarray(a) if isinstance(a, np.ndarray) else a for a in arguments]
        kernel = cupy.RawModule(path=str(module.path)).get_function(module.symbol(name))
        kernel(grid, (block,), tuple(values))
        return [value.get() for value in values if isinstance(value, cupy.ndarray)]

    return run


@pytest.fixture
def random():
    return np.random.default_rng(1)


TYPES = {"float": np.float32, "double": np.float64, "int": np.int32, "__half": np.float16}


def test_kernels_that_only_launches_instantiate(tmp_path_factory, launch, random):
    norms = built(tmp_path_factory, "host_code").module("norms")
    for name, block in (("float, 256", 256), ("double, 256", 256), ("int, 64", 64)):
        values = random.integers(0, 30, 1000).astype(TYPES[name.partition(",")[0]])
        arguments = values, np.int32(values.size), np.zeros(1, values.dtype)
        _, total = launch(norms, f"sum_of_squares<{name}>", (1,), block, *arguments)
        assert total[0] == (values * values).sum()
    values = np.arange(300, dtype=np.float32)
    (halves,) = launch(norms, "divide", (2,), 256, values, np.int32(300), np.float32(2))
    assert (halves == values / 2).all()


def test_merged_variants_keep_their_variables_apart(project, cupy):
    project.write(
        "k.cu",
        "__device__ int total = N;\n"
        'extern "C" __global__ void add(int* out) { static int calls; *out = (total += 10) + 1000 * ++calls; }\n'
        "template <class T> __global__ void read(T* out) { *out = total; }\n",
    )
    project.manifest(
        "[modules.k]\nsources = 'k.cu'\nmatrix.N = [1, 2]\nkernels = ['&total', 'read<int>']",
        "name = 'test'\n[defaults]\narchs = 'native'\nmerge = true\n",
    )
    project.build()
    library, out, seen = batchjit.load(project.out), cupy.zeros(1, "int32"), []
    one, two = library.module("k", N=1), library.module("k", N=2)
    for module, name in ((one, "add"), (one, "add"), (two, "add"), (one, "read<int>")):
        module.launch(name, 1, 1, out)
        seen.append(int(out[0]))
    assert (one.path, seen) == (two.path, [1011, 2021, 1012, 21])
    assert one.variable("&total") != two.variable("&total")


def test_a_managed_variable_is_found(project, cupy):
    project.write("k.cu", "__managed__ int count = 7;\n__global__ void k() { count += 1; }")
    project.manifest("[modules.k]\nsources = 'k.cu'\narchs = 'native'\nkernels = '&count'")
    project.build()
    cupy.zeros(1)
    module = batchjit.load(project.out).module("k")
    module.launch("k", 1, 1)
    cupy.cuda.Device().synchronize()
    assert ctypes.c_int.from_address(module.variable("&count")[0]).value == 8


def test_the_driver_heeds_a_ptx_images_options(project, cupy):
    project.write("k.cu", KERNEL)
    project.manifest(
        "[modules.free]\nsources = 'k.cu'\n[modules.held]\nsources = 'k.cu'\noptions = '--maxrregcount=32'"
    )
    project.build()
    cupy.zeros(1)
    library = batchjit.load(project.out)
    free, held = (library.module(name).kernel("k").attributes for name in ("free", "held"))
    assert held.num_regs <= 32 < free.num_regs


def test_reduce(demo, launch, random):
    for variant in demo.variants("reduce"):
        kind = TYPES[variant["ELEM"]]
        values = random.integers(0, 100, 10_000).astype(kind)
        module, block = demo.module("reduce", **variant), int(variant["THREADS"])
        _, total = launch(
            module, "sum", (8,), block, values, np.zeros(1, kind), np.int32(values.size)
        )
        assert total[0] == values.sum()


def test_scan(demo, launch, random):
    for variant in demo.variants("scan"):
        block = int(variant["THREADS"])
        rows = random.integers(0, 100, (5, block * int(variant["PER_THREAD"])), np.int32)
        _, sums = launch(
            demo.module("scan", **variant), "scan_rows", (5,), block, rows, np.zeros_like(rows)
        )
        np.testing.assert_array_equal(sums, rows.cumsum(axis=1))


@pytest.mark.parametrize("name", ["float", "__half"])
def test_elementwise(demo, launch, random, name):
    module, count = demo.module("elementwise"), np.int32(1000)
    x, y = random.normal(size=(2, count)).astype(TYPES[name])
    _, result = launch(module, f"axpy<{name}>", (2,), 128, np.float32(2), x, y, count)
    np.testing.assert_allclose(result, 2.0 * x.astype(float) + y, atol=1e-2)
    _, result = launch(module, f"gelu<{name}>", (2,), 128, x, y, count)
    x = x.astype(float)
    expected = 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    np.testing.assert_allclose(result, expected, atol=1e-2)


def test_bfloat16(demo, launch):
    def bits(values):
        return (np.float32(values).view(np.uint32) >> 16).astype(np.uint16)

    arguments = np.float32(2), bits([1, 2, 3]), bits([4, 4, 4]), np.int32(3)
    _, result = launch(demo.module("elementwise"), "axpy<__nv_bfloat16>", (1,), 32, *arguments)
    np.testing.assert_array_equal(result, bits([6, 8, 10]))


def test_stencil(demo, launch, random):
    for variant in demo.variants("stencil"):
        radius, values = int(variant["RADIUS"]), random.random(1000).astype(TYPES[variant["ELEM"]])
        module = demo.module("stencil", **variant)
        _, result = launch(
            module, "smooth", (2,), 128, values, np.zeros_like(values), np.int32(1000)
        )
        window = np.ones(2 * radius + 1) / (2 * radius + 1)
        np.testing.assert_allclose(
            result, np.convolve(np.pad(values, radius, "edge"), window, "valid"), rtol=1e-5
        )


def test_matmul(demo, launch, random):
    a, b = (random.normal(size=shape).astype(np.float16) for shape in [(32, 64), (64, 48)])
    arguments = a, b, np.zeros((32, 48), np.float32), np.int32(48), np.int32(64)
    product = launch(demo.module("matmul"), "matmul", (3, 2), 32, *arguments)[2]
    np.testing.assert_allclose(product, a.astype(float) @ b.astype(float), atol=1e-3)


@pytest.mark.parametrize("name", ["roots", "roots_lto", "roots_everywhere"])
def test_linked_sources(linked, launch, name):
    values = np.arange(1, 33, dtype=np.float32)
    np.testing.assert_allclose(
        launch(linked.module(name), "roots", (1,), 32, values)[0], np.sqrt(values), rtol=1e-6
    )


def test_two_ptx_files(linked, launch):
    assert launch(linked.module("assembly"), "triple_first", (1,), 1, np.int32([14]))[0] == [42]


def test_a_kernel_that_launches_a_kernel(linked, launch):
    (rows,) = launch(
        linked.module("nested"), "fill_rows", (1,), 4, np.full((4, 8), -1, np.int32), np.int32(8)
    )
    np.testing.assert_array_equal(rows, np.arange(4).repeat(8).reshape(4, 8))


LAUNCH = """
import sys, batchjit
from cuda.core import Device, LaunchConfig, launch
device = Device()
device.set_current()
kernel = batchjit.load("build/kernels").module(sys.argv[1]).kernel("halt")
launch(device.create_stream(), LaunchConfig(grid=1, block=1), kernel, 20)
device.sync()
"""


@pytest.mark.skipif(not shutil.which("cuda-gdb"), reason="needs cuda-gdb")
@pytest.mark.parametrize("module", ["from_file", "inline"])
def test_cuda_gdb_stops_and_lists_the_line(project, module):
    code = 'extern "C" __global__ void halt(int n) {\n  int doubled = 2 * n;  // here\n  printf("%d", doubled);\n}\n'
    project.write("src/k.cu", code)
    modules = f"[modules.from_file]\nsources = 'src/k.cu'\n[modules.inline]\ncode = '''{code}'''"
    project.manifest(modules, 'name = "t"\n[defaults]\narchs = "native"\ndebug = "full"\n')
    project.build()
    shutil.rmtree(project.out)
    assert project.build().compiled == 0
    commands = ["set breakpoint pending on", "break halt", "run", "info source", "kill"]
    debugger = ["cuda-gdb", "-batch", *(f"-ex={each}" for each in commands), "--args"]
    said = subprocess.run(
        [*debugger, sys.executable, "-c", LAUNCH, module],
        cwd=project.root,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "2\t  int doubled = 2 * n;  // here" in said.stdout, said.stdout + said.stderr
    assert (
        str(project.out / "inline.inline.cu" if module == "inline" else project.root / "src/k.cu")
        in said.stdout
    )
