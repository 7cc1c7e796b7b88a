"""The index's figures and the verdicts of `supports`, against a real driver."""

import ctypes
import sys

import pytest
from cuda.bindings import driver

from plan.test_supports import HEAD, module, ptx
from support import needs_gpu
from workers.test_contents import three_ways

pytestmark = needs_gpu

ATTRIBUTES = {
    "registers": "CU_FUNC_ATTRIBUTE_NUM_REGS",
    "stack_bytes": "CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES",
    "static_shared_bytes": "CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES",
}
# The kernel tells which image it came from: 900 for sm_90 or compute_90, and 901 with an `a`.
TELLING = """
extern "C" __global__ void k(int* out) {
#if defined(__CUDA_ARCH_SPECIFIC__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
  *out = __CUDA_ARCH__ + 1;
#else
  *out = __CUDA_ARCH__;
#endif
}
"""
ARCH_LISTS = [
    *("sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_100f", "sm_120"),
    *("compute_75", "compute_80", "compute_90", "compute_90a", "compute_100", "compute_100f"),
    *("sm_80 sm_90", "sm_90 sm_90a", "sm_90a sm_90", "sm_80 sm_100", "sm_90 compute_80"),
    *("sm_80 compute_80", "compute_75 compute_80", "sm_80 compute_100"),
]


class DriverError(Exception):
    pass


def call(function, *arguments):
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DriverError(f"{function.__name__}: {status!r}")
    return results[0] if results else None


@pytest.fixture
def gpu():
    """The first GPU's compute capability, with its context current."""
    call(driver.cuInit, 0)
    device = call(driver.cuDeviceGet, 0)
    call(driver.cuCtxSetCurrent, call(driver.cuDevicePrimaryCtxRetain, device))
    names = [f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}" for part in ("MAJOR", "MINOR")]
    major, minor = (
        call(driver.cuDeviceGetAttribute, getattr(driver.CUdevice_attribute, name), device)
        for name in names
    )
    yield 10 * major + minor
    call(driver.cuDevicePrimaryCtxRelease, device)


def stored_by(path):
    """What the fatbin's kernel stores, or None if the driver will not load it."""
    data = path.read_bytes()
    try:
        loaded = call(driver.cuModuleLoadData, data)
        # A driver that loads lazily may object only now.
        function = call(driver.cuModuleGetFunction, loaded, b"k")
    except DriverError:
        return None
    pointer, result = call(driver.cuMemAlloc, 4), bytearray(4)
    arguments = ((int(pointer),), (ctypes.c_void_p,))
    call(driver.cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, driver.CUstream(0), arguments, 0)
    call(driver.cuMemcpyDtoH, result, pointer, 4)
    call(driver.cuMemFree, pointer)
    call(driver.cuModuleUnload, loaded)
    return int.from_bytes(result, sys.byteorder)


@pytest.mark.parametrize("name", ["plain", "linked", "lto"])
def test_the_figures_are_the_drivers(project, gpu, name):
    three_ways(project, gpu)
    project.build("--module", name)
    entry, data = project.entry(name), project.fatbin(name).read_bytes()
    loaded, resources = call(driver.cuModuleLoadData, data), entry["images"][0]["resources"]
    ours, theirs = {}, {}
    for kernel, symbol in entry["kernels"].items():
        function = call(driver.cuModuleGetFunction, loaded, symbol.encode())
        for figure, attribute in ATTRIBUTES.items():
            ours[kernel, figure] = resources[kernel][figure]
            asked = getattr(driver.CUfunction_attribute, attribute)
            theirs[kernel, figure] = call(driver.cuFuncGetAttribute, asked, function)
    call(driver.cuModuleUnload, loaded)
    assert ours == theirs
    # The driver has no figure for spills, but this kernel has no other use for local memory.
    assert resources["spills"]["spill_bytes"] > 0
    assert theirs["spills", "stack_bytes"] > 0


def test_supports_and_inspect_say_what_the_gpu_loads(project, gpu):
    major, minor = divmod(call(driver.cuDriverGetVersion) // 10, 100)
    project.write("k.cu", TELLING)
    project.write("old.ptx", ptx("7.0"))
    project.write("next.ptx", ptx(f"{major - 4}.{minor + 1}"))
    modules = [module(names.replace(" ", "-"), names) for names in ARCH_LISTS]
    modules += [module(m, f"sm_{gpu}", compress=m) for m in ("none", "speed", "balance", "size")]
    modules += [module(age, "compute_75", sources=f"{age}.ptx") for age in ("old", "next")]
    project.manifest("".join(modules), HEAD)
    project.build()
    stored = {e["name"]: stored_by(project.out / e["file"]) for e in project.index()["modules"]}
    assert (stored["old"], stored["next"], stored["none"]) == (750, None, gpu * 10)

    predicted = dict.fromkeys(stored)
    for event in project.run("inspect", "--json").events():
        for each in event["gpus"]:
            oldest = tuple(map(int, each["cuda_driver"].split(".")))
            if each["gpu"] == f"sm_{gpu}" and oldest <= (major, minor):
                number = each["image"].partition("_")[2]
                predicted[event["name"]] = int(number.rstrip("af")) * 10 + number.endswith("a")
    assert predicted == stored

    supports = f'supports = {{ gpus = "sm_{gpu}", cuda_driver = "{major}.{minor}" }}\n'
    project.manifest("".join(modules), HEAD + supports)
    told = project.build(status=1).events("diagnostic")
    refused = {each["module"] for each in told if each["severity"] == "error"}
    assert refused == {name for name, value in stored.items() if value is None}
