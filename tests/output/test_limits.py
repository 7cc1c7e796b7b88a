import re

import pytest

from batchjit.manifest.settings import LIMITS
from support import cuobjdump, storing
from workers.test_contents import three_ways

HEAD = 'name = "test"\n[defaults]\narchs = ["sm_80", "sm_90"]\n'
TILE = """
extern "C" __global__ void tile(float* data) {
  __shared__ float t[SIZE];
  t[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = t[SIZE - 1 - threadIdx.x];
}
"""


def said(run, severity):
    return [each for each in run.events("diagnostic") if each["severity"] == severity]


def test_a_breach_names_kernel_variant_arch_value_and_limit(project):
    project.write("tile.cu", TILE)
    module = '[modules.m]\nsources = "tile.cu"\nmatrix.SIZE = [256, 257]\n'
    manifest = project.manifest(module + 'limits.static_shared_bytes = "1KiB"', HEAD)
    run = project.build(status=1)
    assert [each["message"] for each in said(run, "error")] == [
        f"kernel `tile` of m[SIZE=257] {arch} has static_shared_bytes = 1028,"
        " over the limit of 1024"
        for arch in ("sm_80", "sm_90")
    ]
    assert {(each["file"], each["line"]) for each in said(run, "error")} == {(str(manifest), 7)}
    assert (run.summary["ok"], run.summary["failed"]) == (False, 2)
    assert not project.out.exists()


@pytest.mark.slow
def test_each_limit_holds_to_the_byte_on_cache_hits_however_the_module_is_linked(project):
    three_ways(project, "80")
    manifest = (project.root / "batchjit.toml").read_text()
    project.build()
    before, peaks = project.outputs(), {}
    for entry in project.index()["modules"]:
        figures = entry["images"][0]["resources"].values()
        for limit in LIMITS:
            peaks[entry["name"], limit] = max(each.get(limit, entry["size"]) for each in figures)

    def limited(slack):
        text = manifest
        for (name, limit), peak in peaks.items():
            text = text.replace(f"{name} = {{", f"{name} = {{ limits.{limit} = {peak + slack},")
        project.write("batchjit.toml", text)

    limited(-1)
    run = project.build(status=1)
    assert (run.compiled, run.summary["linked"]) == (0, 0)
    broken = {
        (each["module"], limit): int(value)
        for each in said(run, "error")
        for limit, value in re.findall(r"has (\w+) = (\d+)", each["message"])
    }
    assert broken == peaks
    assert project.outputs() == before
    limited(0)
    assert not project.build().events("diagnostic")


def test_limits_merge_by_key_and_false_lifts_one(project):
    project.write("k.cu", storing(1))
    project.manifest(
        """
        limits = { registers = 1, file_bytes = 10 }
        [modules.m]
        sources = "k.cu"
        archs = "sm_80"
        limits.registers = false
        [profiles.free]
        limits.file_bytes = false
        """
    )
    (error,) = said(project.build(status=1), "error")
    assert "m.fatbin of m has file_bytes" in error["message"]
    assert project.build("--profile", "free").summary["ok"]


@pytest.mark.slow
def test_a_limit_that_cannot_be_checked_says_so(project):
    project.write("k.cu", storing(1))
    project.manifest('[modules.m]\nsources = "k.cu"\nlimits = { registers = 1 }')
    (warning,) = said(project.build(), "warning")
    assert "cannot check registers without a cubin" in warning["message"]

    project.manifest('[modules.m]\nsources = "k.cu"\narchs = "sm_80"')
    project.build()
    data = project.fatbin("m").read_bytes()
    project.write("ready.cubin", data[data.index(b"\x7fELF") :])
    assert "Function k" in cuobjdump("-res-usage", project.root / "ready.cubin")
    project.manifest('[modules.m]\nsources = "ready.cubin"\narchs = "80"\nlimits.spill_bytes = 0')
    (warning,) = said(project.build(), "warning")
    assert "cannot check spill_bytes in ready.cubin" in warning["message"]
