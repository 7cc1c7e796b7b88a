import json

import pytest

from plan.test_supports import ptx
from support import storing


@pytest.fixture
def built(project):
    project.write("k.cu", "template <int N> __global__ void fill(int* out) { *out = N + SHIFT; }")
    project.write("plain.cu", storing(1))
    project.write("old.ptx", ptx("8.0"))
    project.manifest(
        """
        [modules.fills]
        sources = "k.cu"
        archs = ["sm_80", "sm_90a"]
        matrix.SHIFT = [0, 1]
        kernels = ["fill<7>"]
        [modules.assembly]
        sources = "old.ptx"
        archs = "compute_100"
        [modules.later]
        sources = "plain.cu"
        archs = "lto_80"
        """
    )
    project.build()
    return project


def test_the_table_has_kernels_figures_sizes_and_gpus(built):
    (built.root / "deep").mkdir()
    run = built.run("inspect", cwd=built.root / "deep")
    lines = [" ".join(line.split()) for line in run.stderr.splitlines()]
    entry = built.entry("fills", SHIFT=1)
    registers = entry["images"][0]["resources"]["fill<7>"]["registers"]
    assert f"SHIFT=1 {entry['size'] / 1024:.1f} KiB fill<7> sm_80 {registers} 0 0 0" in lines
    assert lines.count("sm_80 loads on sm_80, sm_86, sm_89 (driver 13.0+)") == 1
    assert "sm_90a loads on sm_90 (driver 13.0+)" in lines
    assert "compute_100 (PTX 8.0) loads on sm_100, sm_101, sm_120 (driver 12.8+);" in run.stderr
    assert "lto_80 is LTO-IR, to be linked with nvJitLink" in lines
    assert run.stdout == ""


def test_json_has_a_line_for_each_fatbin_and_needs_only_the_index(built, tmp_path):
    (tmp_path / "baseline.json").write_bytes((built.out / "index.json").read_bytes())
    events = built.run("inspect", "--json", tmp_path / "baseline.json", cwd=tmp_path).events()
    gpus = [event.pop("gpus") for event in events]
    fields = ("name", "variant", "file", "size", "kernels", "images")
    entries = built.index()["modules"]
    assert events == [{"event": "module"} | {key: e[key] for key in fields} for e in entries]
    assert gpus[0] == [
        {"gpu": f"sm_{gpu}", "image": image, "cuda_driver": "13.0"}
        for gpu, image in [(80, "sm_80"), (86, "sm_80"), (89, "sm_80"), (90, "sm_90a")]
    ]
    assert gpus[2][0] == {"gpu": "sm_100", "image": "compute_100", "cuda_driver": "12.8"}
    assert gpus[3] == []


@pytest.mark.slow
def test_a_missing_or_damaged_index_is_a_clear_error(built):
    good = json.dumps(built.index())
    for text, expected in [
        (good[:50], "is not a batchjit index"),
        (good.replace('"format": 1', '"format": 3'), "upgrade batchjit"),
        (good.replace('"sm_90a"', '"all"'), "`all` is not an arch"),
        (good.replace('"8.0"', '"eight"'), "`ptx_version` is not a version"),
        (good.replace('"nvrtc"', '"other"'), "`toolchain.nvrtc` is not a version"),
    ]:
        built.write("bad.json", text)
        error = built.run("inspect", "bad.json", status=2).stderr
        assert error.startswith("error: bad.json")
        assert expected in error
    assert "run `batchjit build`" in built.run("inspect", "nowhere", status=2).stderr
    built.write("k.fatbin", "")
    assert "name an output folder" in built.run("inspect", "k.fatbin", status=2).stderr
