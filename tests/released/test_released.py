"""What a release wrote still opens, and what it offered is still there.

Each folder here is named after a release and was written by it: `project` built with NVRTC 13.0
into `out` and `cache`, and the output of `surface.py`. They are never made again.
"""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import batchjit
from released.surface import surface
from support import needs, toolchain_env

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))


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
    assert library.modules() == ["plain", "linked", "shared"]
    module = library.module("plain", VALUE=2)
    assert module.symbol("fill<int>") == "_Z4fillIiEvPT_"
    assert module.data == (release / "out/plain.VALUE-2.fatbin").read_bytes()


def test_its_output_folder_can_be_inspected_and_compared(release, project):
    modules = project.run("inspect", release / "out", "--json").events("module")
    assert [each["name"] for each in modules] == ["plain", "plain", "linked", "shared", "shared"]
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
          printf("%s %s %s", m->variant[0], old_symbol(m, "fill<int>"), old_modules[2].kernels->name);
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
    # Two of the compiles went through a PCH, under rules that could change the code.
    assert (run.compiled, run.summary["linked"], run.summary["cached"]) == (2, 0, 6)
    for entry in json.loads((release / "out/index.json").read_text())["modules"]:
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
