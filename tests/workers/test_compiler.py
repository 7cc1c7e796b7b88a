"""What a compile gets around by asking NVRTC again."""

import pytest

MANAGED = """__managed__ int counter;
namespace ns { __device__ __managed__ float scale[2]; }
__device__ int plain;
extern "C" __global__ void k(int* out) { *out = ++counter + ns::scale[1] + plain; }
"""


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["", "archs = 'sm_80'", "archs = 'sm_80'\nlto = true"])
def test_managed_variables_can_be_listed_and_stay_managed(project, settings):
    project.write("k.cu", MANAGED)
    module = f"[modules.k]\nsources = 'k.cu'\n{settings}\n"
    project.manifest(module + "kernels = ['&counter', '& ns::scale', '&plain']")
    project.build()
    symbols = {"&counter": "counter", "& ns::scale": "_ZN2ns5scaleE", "&plain": "plain", "k": "k"}
    assert project.entry("k")["kernels"] == symbols
    if not settings:
        assert project.fatbin("k").read_bytes().count(b".attribute(.managed)") == 2


def test_a_misspelled_name_beside_a_managed_one_is_the_only_error(project):
    project.write("k.cu", MANAGED)
    project.manifest("[modules.k]\nsources = 'k.cu'\nkernels = ['&counter', '&countr']")
    errors = project.build(status=1).events("diagnostic")
    assert errors
    assert all("countr" in each["detail"] for each in errors)
