"""`--compile-commands`, read by a real clangd."""

import json
import re
import subprocess

import pytest

from support import CONFIGS, needs, storing

FLAG = "--compile-commands", "compile_commands.json"


def database(project):
    return json.loads((project.root / FLAG[1]).read_text())


def errors(source):
    """Every line's diagnostics are reported; --check-lines only spares trying each refactoring."""
    command = ["clangd", f"--check={source}", "--check-lines=1"]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    assert "Compile command from CDB" in log and "All checks completed" in log, log
    return re.findall(r"^E\[.*", log, re.MULTILINE)


@pytest.mark.slow
@needs("clangd", "g++")
@pytest.mark.parametrize("name", ["demo", "host_code"])
def test_clangd_finds_no_error_in_the_examples(new_project, name):
    example = new_project("an example", CONFIGS / name)
    example.build("--dry-run", *FLAG)
    sources = sorted(map(str, example.root.glob("src/*.cu")))
    assert [entry["file"] for entry in database(example)] == sources
    assert [line for source in sources for line in errors(source)] == []


@pytest.mark.slow
@needs("clangd", "g++")
def test_clangd_sees_a_variant_that_builds_and_still_finds_real_errors(project):
    project.write("inc/first.h", "#define FIRST 1\n")
    checks = "static_assert(N == 2 || N == 3);\nstatic_assert(FIRST && sizeof(TEXT) == 4);\n"
    checks += "static_assert(__CUDA_ARCH__ == 900 && __cplusplus > 201703L);\n"
    source = project.write("k.cu", checks + storing("N"))
    project.manifest("""
        [modules.k]
        sources = "k.cu"
        archs = "90a"
        std = 20
        include_dirs = "inc"
        options = ["--pre-include=first.h", "--use_fast_math"]
        matrix.N = [1, 2, 3]
        merge = true
        optional = true
        [modules.inline]
        code = "__global__ void k() {}"
    """)
    project.build(*FLAG, '-DTEXT="a b"')
    assert len(database(project)) == 1 and errors(source) == []
    project.write("k.cu", storing("N + absent"))
    (project.root / FLAG[1]).unlink()
    project.build(*FLAG, status=1)
    (error,) = errors(source)
    assert "absent" in error


def test_it_replaces_only_a_database_and_only_when_that_changes(project):
    project.write("k.cu", storing(1))
    project.manifest("[modules.k]\nsources = 'k.cu'")
    other = project.write("package.json", "{}")
    assert "did not write" in project.build(FLAG[0], other, status=2).stderr
    assert other.read_text() == "{}"
    stamps = []
    for flags in ([], [], ["-DA"]):
        project.build("--dry-run", FLAG[0], "any.name", *flags)
        stamps.append((project.root / "any.name").stat().st_mtime_ns)
    assert stamps[0] == stamps[1] != stamps[2]
