"""What users ship, on a real GPU: wheels, a C++ program, the recipes and the load errors."""

import importlib.util
import shutil
import subprocess
import textwrap

import pytest

from hooks.test_wheels import distribution, example, python
from output.test_cmake import cmake
from support import CONFIGS, needs_gpu, storing
from test_docs import Reader, blocks

pytestmark = needs_gpu

START = """
import sys
import numpy as np
from cuda.core import Device, LaunchConfig, LegacyPinnedMemoryResource, launch

device = Device()
device.set_current()
stream = device.create_stream()

def pinned(items, dtype):
    buffer = LegacyPinnedMemoryResource().allocate(len(items) * np.dtype(dtype).itemsize)
    array = np.from_dlpack(buffer).view(dtype)
    array[:] = items
    return buffer, array
"""
USES = {
    "hatchling": """
        import vectorops
        buffer, result = pinned([1.5, 2, 3, 4.5], np.float64)
        vectorops.scale(stream, buffer, 4, 2, "double")
    """,
    "setuptools": """
        import smoothing
        values, _ = pinned([3, 3, 6, 9], np.float32)
        buffer, result = pinned([0] * 4, np.float32)
        smoothing.average(stream, values, buffer, 4, radius=1)
    """,
}
RESULTS = {"hatchling": "[3.0, 4.0, 6.0, 9.0]", "setuptools": "[3.0, 4.0, 6.0, 8.0]"}


@pytest.fixture(scope="module")
def gpu():
    """The first GPU's name and arch, and the driver's CUDA version."""
    from cuda.bindings import driver
    from cuda.core import Device

    device = Device()
    version = driver.cuDriverGetVersion()[1]
    arch = "sm_{}{}".format(*device.compute_capability)
    return device.name, arch, f"CUDA {version // 1000}.{version % 1000 // 10}"


def on_gpu(project, *parts):
    """The last line that a script prints. Each has a process of its own, with a fresh driver."""
    code = "".join(map(textwrap.dedent, parts))
    return python(project, "-W", "ignore", "-c", code).splitlines()[-1]


@pytest.mark.parametrize("backend", USES)
def test_an_installed_wheel_launches_without_batchjit(new_project, tmp_path, backend):
    project = example(new_project, backend)
    wheel, site = distribution(project, backend, "wheel"), tmp_path / "site"
    python(project, "-m", "pip", "install", "--no-index", "--no-deps", "--target", site, wheel)
    setup = f"sys.path.insert(0, {str(site)!r}); sys.modules['batchjit'] = None\n"
    finish = "stream.sync(); print(result.tolist())\n"
    assert on_gpu(project, START, setup, USES[backend], finish) == RESULTS[backend]


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_the_cpp_program_gives_cubes(new_project):
    project = new_project("cmake", copy_of=CONFIGS / "cmake")
    cmake(project, "-B", "build")
    cmake(project, "--build", "build")
    printed = subprocess.check_output([project.root / "build/cubes"], text=True)
    assert printed.splitlines()[-1] == "1 8 27 64"


LAUNCHES = [
    pytest.param(page, block, id=f"{page} {number}")
    for page in ("README.md", "docs/getting-started.md", "docs/python.md")
    for number, block in enumerate(each for each in blocks(page) if each.mark == "gpu")
]


@pytest.mark.parametrize(("page", "block"), LAUNCHES)
def test_each_launch_in_the_docs_prints_what_they_say(project, page, block):
    for package in ("cupy", "torch"):
        if f"import {package}" in block.text and not importlib.util.find_spec(package):
            pytest.skip(f"needs {package}")
    reader = Reader(project)
    reader.follow(page if page == "README.md" else "docs/getting-started.md")
    assert block.output
    reader.do(block)


def test_threads_a_variable_a_symbol_that_varies_and_a_reload(project, gpu):
    other = "sm_75" if gpu[1] != "sm_75" else "sm_80"
    project.manifest(
        f"""
        [modules.k]
        archs = ["{other}", "{gpu[1]}"]
        sources = ["k.cu"]
        kernels = ["&bias"]
        """
    )
    project.write(
        "k.cu",
        f"""
        __device__ int bias;
        #if __CUDA_ARCH__ == {other[3:]}0
        __global__ void k(float* out) {{}}
        #else
        __global__ void k(int* out) {{ *out = bias + 1000; }}
        #endif
        """,
    )
    project.build()
    assert project.entry("k")["images"][1]["kernels"] == {"k": "_Z1kPi"}
    script = """
        import pathlib, batchjit
        from concurrent.futures import ThreadPoolExecutor
        from cuda.bindings import driver

        library = batchjit.load("build/kernels")
        buffer, array = pinned([7], np.int32)

        def fetch(_):
            Device().set_current()
            return library.module("k").kernel("k")

        def result(kernel):
            launch(stream, LaunchConfig(grid=1, block=1), kernel, buffer)
            stream.sync()
            return int(array[0])

        first, *others = ThreadPoolExecutor(8).map(fetch, range(8))
        assert all(each is first for each in others)
        address, size = library.module("k").variable("bias")
        assert not driver.cuMemsetD32(address, 7, 1)[0]
        assert not driver.cuCtxSynchronize()[0]

        source = pathlib.Path("k.cu")
        source.write_text(source.read_text().replace("1000", "2000"))
        batchjit.build()
        assert library.reload()
        print(size, result(first), result(fetch(0)))
    """
    assert on_gpu(project, START, script) == "4 1007 2000"


@pytest.mark.parametrize("current", [True, False], ids=["current device", "no current device"])
@pytest.mark.parametrize("problem", ["no image", "new PTX"])
def test_a_load_error_names_the_gpu_the_driver_the_images_and_the_fix(
    project, gpu, problem, current
):
    name, arch, driver = gpu
    other = "sm_75" if arch != "sm_75" else "sm_80"
    project.write("k.cu", storing(1))
    project.write(
        "k.ptx", ".version 9.9\n.target sm_75\n.address_size 64\n.visible .entry k()\n{\nret;\n}\n"
    )
    source, built, held, why = {
        "no image": ("k.cu", other, other, "no image in it runs on this GPU"),
        "new PTX": ("k.ptx", "compute_75", "compute_75 (PTX 9.9)", "its PTX is too new"),
    }[problem]
    project.manifest(f'[modules.k]\nsources = ["{source}"]\narchs = ["{built}"]')
    project.build()
    script = """
        import batchjit
        try:
            batchjit.load("build/kernels").module("k").kernel("k")
            print("it loaded")
        except batchjit.LoadError as error:
            print(repr(str(error)))
    """
    message = on_gpu(project, START * current, script)
    for part in (why, f"{name} ({arch})", driver, f"holds: {held}", f"add {arch} to `archs`"):
        assert part in message
    assert "which said CUDA_ERROR_" in message or not current


def test_a_kernel_can_be_fetched_before_a_device_is_current(project, gpu):
    project.manifest(f"[modules.k]\narchs = ['{gpu[1]}']\ncode = '''{storing(5)}'''")
    project.build()
    fetch = "import batchjit; kernel = batchjit.load('build/kernels').module('k').kernel('k')\n"
    use = """
        buffer, array = pinned([0], np.int32)
        launch(stream, LaunchConfig(grid=1, block=1), kernel, buffer)
        stream.sync()
        print(array[0])
    """
    assert on_gpu(project, fetch, START, use) == "5"
