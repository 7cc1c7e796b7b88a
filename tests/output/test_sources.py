"""`jit-sources.zip`: a miss compiles what the build would have, or fails."""

import json
import os
import shutil
import zipfile

import pytest

from batchjit.demand import client
from batchjit.errors import BuildError
from batchjit.output import layout
from support import storing


def build(project, source, settings="", **options):
    project.write("src/k.cu", source + storing("BASE + N"))
    module = "[modules.k]\nsources = ['src/k.cu']\nmatrix.N = [1]\n"
    project.manifest(f"{settings}\n{module}", "jit = true\n" + project.head)
    return project.build(**options)


@pytest.fixture
def miss(project, tmp_path, monkeypatch):
    """Removes the project, and compiles a variant from its archive."""

    def compile_it():
        archive = shutil.move(project.out / "jit-sources.zip", tmp_path)
        checksum = project.index()["jit"]
        with open(archive, "rb") as file:
            assert str(tmp_path).encode() not in file.read()
        shutil.rmtree(project.root)
        monkeypatch.setenv("BATCHJIT_CACHE_DIR", str(project.cache))
        monkeypatch.setenv("BATCHJIT_ARCHS", "compute_80")
        ((_, data),) = client.for_package(archive).make("k", [{"N": "7"}], checksum, None, None)
        return data

    return compile_it


@pytest.mark.slow
def test_links_lead_where_they_did(project, tmp_path, miss):
    project.write("../far/away/include/lib.h", '#include "../config.h"\n')
    project.write("../far/away/config.h", "#define VENDOR 100\n")
    (project.root / "inc").symlink_to(tmp_path / "far/away/include")
    project.write("config.h", "#define OWN 20\n")
    once = project.write("src/once.h", "#pragma once\nconstexpr int ONCE = 3000;\n")
    os.link(once, project.root / "src/hard.h")
    (project.root / "src/soft.h").symlink_to("once.h")
    (project.root / "src/again").symlink_to(".")
    (project.root / "empty").mkdir()
    names = ["lib.h", "../empty/../config.h", "once.h", "hard.h", "soft.h", "again/again/once.h"]
    source = "".join(f'#include "{name}"\n' for name in names)
    build(project, source + "#define BASE (VENDOR + OWN + ONCE)\n", "include_dirs = ['inc']")
    shutil.rmtree(tmp_path / "far")
    assert b" 3127;" in miss()


def only_for_a_miss(project, folders):
    """A source whose BASE counts the folders in which a miss finds a header. The build finds none."""
    source = "#define BASE (0" + "".join(f" + in_{each}" for each in folders) + ")\n"
    for each in folders:
        project.write(f"{each}/{each}.h", f"#define in_{each} 100\n")
        source += f"enum {{ in_{each} }};\n"
        source += f'#if N > 5 && __has_include("{each}.h")\n#include "{each}.h"\n#endif\n'
    return source


@pytest.mark.slow
def test_folders_in_options_and_in_their_files_are_carried(project, miss):
    project.write("flags", f"-Xcompiler -I{project.root}/filed\n")
    options = [
        f"--options-file={project.root}/flags",
        "-I",
        f"{project.root}/given",
        "-Xcompiler=-Ihost",
    ]
    source = only_for_a_miss(project, ["filed", "given", "host"])
    assert not build(project, source, f"options = {options}").events("notice")
    assert b" 307;" in miss()


@pytest.mark.slow
def test_nvccs_folders_are_carried_however_they_are_named(with_nvcc, miss):
    project = with_nvcc
    source = only_for_a_miss(project, ["after", "quote", "passed", "flags", "cpath"])
    options = (
        rf"options = ['-Xcompiler=-idirafter,{project.root}/after,-iquotequote,-Wp\,-Ipassed']"
    )
    env = {"NVCC_PREPEND_FLAGS": "-ccbin g++ -Iflags", "CPATH": str(project.root / "cpath")}
    build(project, source, options, env=env)
    assert b" 507;" in miss()


@pytest.mark.slow
def test_a_header_that_is_not_carried_is_not_passed_over(project, miss):
    # Only the toolkit's header names it, and only in a miss.
    project.write("inc/cuda/std/__cccl/version.h", "")
    source = "#if N > 5\n#include <cuda/std/version>\n#endif\n#define BASE 0\n"
    build(project, source, "include_dirs = ['inc']")
    with pytest.raises(BuildError, match="the package does not carry this header"):
        miss()


def test_a_name_that_is_absent_does_not_lead_out_of_the_archive(project):
    build(project, '#if __has_include("../../../x.h")\n#endif\n#define BASE 0\n')
    with zipfile.ZipFile(project.out / "jit-sources.zip") as archive:
        assert json.loads(archive.read("manifest.json"))["root"] == ".1/.2"


def test_the_archive_does_not_depend_on_what_the_cache_holds(project):
    project.write("src/old.h", "")
    project.write("src/v.h", '#include "old.h"\n#define BASE 0\n')
    build(project, '#include "v.h"\n')
    project.write("src/v.h", "#define BASE 0\n")
    project.build()
    with zipfile.ZipFile(project.out / "jit-sources.zip") as archive:
        assert archive.namelist() == ["manifest.json", "project/src/k.cu", "project/src/v.h"]
        assert json.loads(archive.read("manifest.json"))["format"] == 1


def test_a_header_that_is_included_by_its_absolute_path_is_named(project):
    header = project.write("v.h", "#define BASE 0\n")
    assert f"cannot carry {header}" in build(project, f'#include "{header}"\n').stderr


def test_an_archive_that_differs_from_the_build_is_refused(project, monkeypatch):
    monkeypatch.setattr(layout.Layout, "empty_folders", lambda self: [])
    project.write("v.h", "#define BASE 0\n")
    (project.root / "empty").mkdir()
    run = build(project, '#include "../empty/../v.h"\n', status=2)
    assert "empty/../v.h would not be what this build found" in run.stderr
