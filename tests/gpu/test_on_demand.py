"""Compiling on demand, on a real GPU."""

import pytest

from demand.test_packages import PYPROJECT
from gpu.test_shipping import START, gpu, on_gpu  # noqa: F401
from hooks.test_wheels import BACKENDS, HOOK, distribution, python
from support import needs_gpu
from test_docs import Reader, blocks

pytestmark = needs_gpu

SOURCE = """
template <typename T> __global__ void fill(T* out) { *out = N + __CUDA_ARCH__; }
extern "C" __global__ void k(int* out) { *out = N + __CUDA_ARCH__; }
"""
RESULT = """
def result(module, name, dtype=np.int32):
    buffer, array = pinned([0], dtype)
    module.launch(name, 1, 1, buffer, stream=stream)
    stream.sync()
    return int(array[0]) - 10 * int(device.arch)
"""


def test_a_wheel_for_another_arch_compiles_for_this_gpu(project, tmp_path, gpu):  # noqa: F811
    text = PYPROJECT.format(backend=BACKENDS["hatchling"], hook=HOOK)
    other = "sm_75" if gpu[1] != "sm_75" else "sm_80"
    text = (
        text.replace("compute_80", other) + '[tool.batchjit.modules.biased]\nkernels = ["&bias"]\n'
    )
    text += f'archs = ["{other}"]\ncode = "__device__ int bias; __global__ void k(int* p) {{ *p = bias + __CUDA_ARCH__; }}"'
    project.write("pyproject.toml", text)
    project.write("src/ops/__init__.py", "")
    project.write("cuda/k.cu", SOURCE)
    wheel, site = distribution(project, "hatchling", "wheel"), tmp_path / "site"
    python(project, "-m", "pip", "install", "--no-index", "--no-deps", "--target", site, wheel)
    (project.root / "cuda/k.cu").unlink()
    script = f"""
        sys.path.insert(0, {str(site)!r})
        from cuda.bindings import driver
        from ops import kernels

        built, missed, biased = kernels.module("k", N=2), kernels.module("k", N=7), kernels.module("biased")
        assert not driver.cuMemsetD32(biased.variable("bias")[0], 40, 1)[0]
        assert not driver.cuCtxSynchronize()[0]
        print(result(built, "k"), result(built, "fill<short>", np.int16), result(missed, "k"), result(biased, "k"))
    """
    assert on_gpu(project, START, RESULT, script) == "2 2 7 40"


def test_a_fork_after_a_miss_can_use_the_gpu(project):
    project.manifest(f"[modules.k]\ncode = '''{SOURCE}'''\nmatrix.N = [1]")
    before = """
        import os, batchjit
        events = []
        library = batchjit.jit(on_event=events.append)
        early = library.module("k", N=3)
        if child := os.fork():
            raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    after = """
        print(result(early, "k"), result(library.module("k", N=4), "fill<int>"), end=" ")
        print({event["arch"] for event in events if event.get("arch")} == {f"sm_{device.arch}"})
    """
    assert on_gpu(project, before, START, RESULT, after) == "3 4 True"


def test_the_manuals_launch_prints_what_it_says(project):
    pytest.importorskip("torch")
    reader = Reader(project)
    for block in blocks("docs/jit.md"):
        if block.mark in ("file", "gpu"):
            reader.do(block)
