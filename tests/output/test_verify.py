"""`verify` must be able to fail: each test plants another source's result in the cache."""

import msgspec
import pytest

from batchjit.cache.results import RESULTS
from batchjit.cache.store import Store
from support import storing

SOURCE = (
    "__device__ int a[2] = {{N, {data}}};\n__device__ int b[2] = {{N, 1}};\n"
    "static __device__ __noinline__ int f(int x) {{ return x * {code}; }}\n"
)


def source(data=7, code=3, variable="a", bound=64):
    values = {"data": f"N == 2 ? {data} : 7", "code": f"(N == 2 ? {code} : 3)"}
    kernel = storing(f"f((N == 2 ? {variable} : a)[*out])")
    bounded = kernel.replace("void", f"void __launch_bounds__(N == 2 ? {bound} : 64)")
    return SOURCE.format(**values) + bounded


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_80", "sm_100", "compute_80"])
@pytest.mark.parametrize("merge", ["true", "false"])
def test_it_names_the_variant_that_differs(project, planned, arch, merge):
    project.manifest(
        f"[modules.k]\nsources = 'k.cu'\narchs = '{arch}'\nmatrix.N = [1, 2, 3]\nmerge = {merge}"
    )
    store = Store(str(project.cache), 1 << 30, pytest.fail)

    def key_of(text):
        project.write("k.cu", text)
        project.build()
        (job,) = [job for job in planned(None).compiles if {"N": "2"} in job.served()]
        return job.key({})

    right = key_of(source())
    assert "verified" in project.run("verify").stderr
    published = project.outputs()
    for change, what in (
        ({"data": 8}, "data"),
        ({"code": 5}, "code"),
        ({"variable": "b"}, "data"),
        ({"bound": 128}, "code"),
    ):
        wrong = store.load("result", key_of(source(**change)), RESULTS)
        key_of(source())
        kept = store.get("result", right)
        store.put("result", right, msgspec.msgpack.encode(wrong))
        (error,) = project.run("verify", "--json", status=1).events("diagnostic")
        assert (error["variant"], error["arch"]) == ({"N": "2"}, arch)
        assert f"{what} of `k` differs" in error["message"]
        assert project.outputs() == published
        store.put("result", right, kept)


def test_it_needs_a_whole_build(project):
    project.manifest(f"[modules.k]\ncode = '''{storing(1)}'''")
    assert "needs a whole build" in project.run("verify", "--dry-run", status=2).stderr
