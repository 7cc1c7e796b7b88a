"""What `launch` hands the driver on a machine with two different GPUs. tests/gpu has a real one."""

import os
import subprocess
import sys
import textwrap

import pytest

from test_loader import DRIVER

LAUNCHING = r"""
#include <stdlib.h>
int cuKernelGetAttribute(int* value, int kind, char* kernel, int device) {
  *value = kind == 5 ? (device ? 90 : 80) : kind == 8 ? 49152 : 0;
  return 0;
}
int cuDevicePrimaryCtxRetain(long* context, int device) { *context = device + 1; return 0; }
int cuCtxPushCurrent(long context) { current = context - 1; return 0; }
int cuCtxPopCurrent(long* context) { current = -1; return 0; }
// 128 is pinned, and 256 is pinned but has another address on the GPU.
int cuPointerGetAttribute(long* value, int kind, long address) {
  if (address != 128 && address != 256) return 1;
  if (kind == 2) *(int*)value = 1;
  else if (kind == 3) *value = 128;
  else *(char*)value = 0;
  return 0;
}
int cuLaunchKernelEx(unsigned* c, char* kernel, void** values) {
  printf("GPU %d: %s %u,%u,%u %u,%u,%u shared %u stream %u: %ld %g\n", current, kernel, c[0], c[1],
         c[2], c[3], c[4], c[5], c[6], c[8], *(long*)values[0],
         current ? *(double*)values[1] : *(float*)values[1]);
  for (unsigned i = 0, *a = *(unsigned**)(c + 10); i < c[12]; ++i, a += 18)
    printf("  attribute %u: %u,%u,%u\n", a[0], a[2], a[3], a[4]);
  fflush(stdout);
  return 0;
}
"""
SCRIPT = """
    import ctypes, sys, warnings
    sys.modules["batchjit"] = None
    import numpy, kernels

    class OnSecond:
        def __dlpack_device__(self):
            return 2, 1
        def __dlpack__(self, stream):
            return numpy.frombuffer((ctypes.c_float * 1).from_address(64), "f4").__dlpack__()

    def on_the_host(address):
        return numpy.frombuffer((ctypes.c_float * 1).from_address(address), "f4")

    def launch(*arguments, **keywords):
        try:
            module.launch("k", *arguments, **keywords)
        except (TypeError, ValueError) as error:
            print(error)

    driver, module = ctypes.CDLL("libcuda.so.1"), kernels.module("k")
    assert "kernels._launch" not in sys.modules
    launch(1, 1, OnSecond(), 0.25)
    launch(1, 1, 16, 0.25)
    driver.use_device(0)
    launch((2, 3), (4, 5, 6), 32, 1.5, stream=77, shared_bytes=numpy.int8(8))
    launch(1, 1, OnSecond(), 1.5)
    launch(1, 1, None, 1e300)
    launch(0, 1, None, 1)
    launch(1, 32.0, None, 1)
    launch((1, 1, 1, 1), 1, None, 1)
    launch(1, 1, None, 1, stream="main")
    launch(1, 1, None, 1, shared_bytes=-1)
    driver.use_device(1)
    launch(1, 1, None, 1e300)
    launch((4, 3), 1, None, 1, cluster=(2, 3), cooperative=True, programmatic=True)
    launch((4, 3), 1, None, 1, cluster=(2, 2))
    driver.use_device(0)
    for modes in ({"cluster": 1}, {"cluster": 2}, {"programmatic": True}):
        launch(2, 1, None, 1, **modes)
    driver.use_device(1)
    for address in (128, 256, 512):
        launch(1, 1, on_the_host(address), 1)

    warnings.showwarning = lambda text, kind, file, *rest: print(file, str(text)[:56])
    warnings.simplefilter("always")
    constant = on_the_host(128)
    constant.flags.writeable = False
    launch(1, 1, constant, 2)
    launch(1, 1, constant, 3)
"""


@pytest.mark.slow
def test_the_emitted_package_gives_each_gpu_its_images_parameters(project):
    project.manifest(
        """
        [modules.k]
        archs = ["sm_80", "compute_80", "compute_90"]
        code = '''
        #if __CUDA_ARCH__ >= 900
        extern "C" __global__ void k(float* p, double x) {}
        #else
        extern "C" __global__ void k(float* p, float x) {}
        #endif
        '''
        """,
        'name = "test"\nemit = ["python"]\n',
    )
    project.build()
    command = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1"]
    source = project.write("driver.c", DRIVER + LAUNCHING)
    subprocess.run([*command, source, "-ldl"], cwd=project.root, check=True)
    printed = subprocess.check_output(
        [sys.executable, "-u", "-c", textwrap.dedent(SCRIPT)],
        cwd=project.out.parent,
        env=os.environ | {"LD_LIBRARY_PATH": str(project.root)},
        text=True,
    )
    assert printed.splitlines() == [
        "GPU 1: k 1,1,1 1,1,1 shared 0 stream 1: 64 0.25",
        "GPU 0: k 1,1,1 1,1,1 shared 0 stream 1: 16 0.25",
        "GPU 0: k 2,3,1 4,5,6 shared 8 stream 77: 32 1.5",
        "parameter 1 (float*) of `k` in k got an array on GPU 1, and the current device is GPU 0;"
        " move the array, or make its device current",
        "parameter 2 (float) of `k` in k cannot hold 1e+300",
        "grid takes numbers from 1 to 2**31 - 1, and got 0",
        "block takes whole numbers, and got 32.0",
        "grid takes one to three numbers, and got (1, 1, 1, 1)",
        "stream takes a CUDA stream or its handle, and got 'main'",
        "shared_bytes takes numbers from 0 to 2**31 - 1, and got -1",
        "GPU 1: k 1,1,1 1,1,1 shared 0 stream 1: 0 1e+300",
        "GPU 1: k 4,3,1 1,1,1 shared 0 stream 1: 0 1",
        *("  attribute 4: 2,3,1", "  attribute 2: 1,0,0", "  attribute 6: 1,0,0"),
        "the cluster (2, 2, 1) does not divide the grid (4, 3, 1), which counts blocks; round that"
        " up to (4, 4, 1)",
        "GPU 0: k 2,1,1 1,1,1 shared 0 stream 1: 0 1",
        "`cluster` needs a GPU with thread block clusters, such as sm_90, and GPU 0 (sm_86) is not"
        " one; launch `k` in k without it",
        "`programmatic` needs a GPU of sm_90 or newer, and GPU 0 (sm_86) is not one; launch `k` in"
        " k without it",
        "GPU 1: k 1,1,1 1,1,1 shared 0 stream 1: 128 1",
        *[
            "parameter 1 (float*) of `k` in k got an array on the host; copy it to the GPU,"
            " or pin it"
        ]
        * 2,
        "<string> parameter 1 (float*) of `k` in k got a read-only array, ",
        "GPU 1: k 1,1,1 1,1,1 shared 0 stream 1: 128 2",
        "GPU 1: k 1,1,1 1,1,1 shared 0 stream 1: 128 3",
    ]
