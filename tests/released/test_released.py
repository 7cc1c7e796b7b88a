"""What a release wrote still opens, and what it offered is still there.

Each folder here is named after a release and was written by it: `project` built with NVRTC 13.0
into `out` and `cache`, and the output of `surface.py`. They are never made again. A release's
project has all that the one before it had.
"""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import batchjit
from demand.helpers import run as run_python
from released.surface import surface
from support import needs, toolchain_env

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
with_merging_and_jit = pytest.mark.parametrize(
    "release", [each for each in RELEASES if each.name != "70e9859"], ids=lambda folder: folder.name
)


def entries(release):
    return json.loads((release / "out/index.json").read_text())["modules"]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def upgraded(release, new_project):
    """The release's project, with its output folder and its cache."""
    project = new_project("upgraded", release / "project")
    shutil.copytree(release / "out", project.out)
    shutil.copytree(release / "cache", project.cache, dirs_exist_ok=True)
    project.env |= toolchain_env("13.0")
    return project


@pytest.mark.slow
def test_its_names_flags_fields_and_entry_points_are_all_there(release):
    now = surface()
    for kind, names in json.loads((release / "surface.json").read_text()).items():
        assert names
        assert set(names) - set(now[kind]) == set(), kind


def test_its_output_folder_loads(release):
    library = batchjit.load(release / "out")
    assert library.modules()[:3] == ["plain", "linked", "shared"]
    module = library.module("plain", VALUE=2)
    assert module.symbol("fill<int>") == "_Z4fillIiEvPT_"
    assert module.data == (release / "out/plain.VALUE-2.fatbin").read_bytes()


def test_its_output_folder_can_be_inspected_and_compared(release, project):
    modules = project.run("inspect", release / "out", "--json").events("module")
    assert [each["name"] for each in modules] == [each["name"] for each in entries(release)]
    assert all(each["gpus"][0]["gpu"] == "sm_80" for each in modules)
    assert "No changes" in project.run("diff", release / "out", release / "out").stderr


def test_its_emitted_package_imports(release):
    code = "import out; print(out.module('linked').symbol('call'))"
    printed = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=release, text=True)
    assert printed == "call\n"


@needs("gcc")
def test_a_c_program_written_for_it_builds_with_its_files_and_with_todays(upgraded):
    upgraded.write(
        "main.c",
        """#include <stdio.h>
        #include "old.h"
        int main(void) {
          const old_module *m = old_find("plain", "VALUE=2");
          printf("%s %s %s", m->variant[0], old_symbol(m, "fill<int>"), old_find("linked", "")->kernels->name);
          return !m->data || !m->size || m->kernels->arch;
        }""",
    )
    for _ in range(2):
        command = ["gcc", "-Werror", f"-I{upgraded.out}", "main.c", upgraded.out / "old.c"]
        subprocess.run(command, cwd=upgraded.root, check=True)
        assert subprocess.check_output(upgraded.root / "a.out") == b"VALUE=2 _Z4fillIiEvPT_ call"
        upgraded.build()


def test_its_cache_hits_and_its_folder_is_built_into(release, upgraded):
    shutil.rmtree(upgraded.out)
    run = upgraded.build()
    # Two of 70e9859's compiles went through a PCH, under rules that could change the code.
    # Four of e8e97c3's were merged under such rules.
    expected = {"70e9859": (2, 0, 6), "e8e97c3": (4, 0, 12)}[release.name]
    assert (run.compiled, run.summary["linked"], run.summary["cached"]) == expected
    for entry in entries(release):
        data = (upgraded.out / entry["file"]).read_bytes()
        assert hashlib.sha256(data).hexdigest() == entry["sha256"]


def test_its_history_explains_a_rebuild_and_its_files_are_replaced(upgraded):
    upgraded.write("base.h", "#define BASE 20\n")
    manifest = upgraded.root / "batchjit.toml"
    manifest.write_text(manifest.read_text().replace("[1, 2]", "[1]"))
    run = upgraded.build("--explain")
    assert "compile plain[VALUE=1] sm_80 (plain.cu): base.h changed" in run.stderr
    assert run.events("notice") == []
    assert not list(upgraded.out.glob("*VALUE-2*"))


@with_merging_and_jit
def test_its_merged_variants_load(release):
    library = batchjit.load(release / "out")
    first, second = (library.module("merged", VALUE=value) for value in (1, 2))
    assert first.path == second.path
    assert second.symbol("add") == "_ZN12batchjit_v1_3addEPif"
    assert [each.type for each in second.parameters("add")] == ["int*", "float"]
    with pytest.raises(LookupError, match="three is left out"):
        library.module("merged", VALUE=3)


@pytest.mark.slow
@with_merging_and_jit
def test_its_package_compiles_and_records_a_miss(release, project):
    code = """
        import out
        print(out.module("merged", VALUE=40).symbol("add"))
        out.prefetch("merged", [{"VALUE": 3}, {"VALUE": 41}])
    """
    record = shutil.copy(release / "project/seen.jsonl", project.root)
    env = {"BATCHJIT_RECORD": record, "PYTHONPATH": str(release), "PYTHONDONTWRITEBYTECODE": "1"}
    assert run_python(project, code, env=env) == ["add"]
    recorded = [json.loads(line)["variant"] for line in Path(record).read_text().splitlines()]
    assert [each["VALUE"] for each in recorded] == ["7", "7", "40", "41"]


@with_merging_and_jit
def test_its_record_file_adds_a_variant_and_a_kernel(upgraded):
    shutil.rmtree(upgraded.out)
    upgraded.build()
    assert "fill<short>" in upgraded.entry("plain", VALUE=7)["kernels"]
