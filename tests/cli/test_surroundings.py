"""Closed streams, vanished folders, odd file names and too little memory."""

import json
import os
import resource
import shutil
import subprocess
import sys

import pytest

from batchjit import errors
from support import storing

LATIN = os.fsdecode(b"l\xe9")


@pytest.fixture
def small(project):
    project.write("k.cu", storing(7))
    project.manifest("[modules.k]\nsources = '*.cu'")
    return project


def shell(project, line):
    """Run a shell line in which `python` and `batchjit` are the ones under test."""
    named = f'python() {{ "{sys.executable}" "$@"; }}; batchjit() {{ python -m batchjit "$@"; }}'
    done = subprocess.run(
        ["sh", "-c", f"{named}; {line}"],
        cwd=project.root,
        env=os.environ | project.env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


@pytest.mark.slow
@pytest.mark.parametrize("streams", [">&-", "2>&-", "<&- >&- 2>&-", "2>/dev/full"])
@pytest.mark.parametrize(
    "command", ["batchjit build --json", "python -c 'import batchjit; batchjit.build(json=True)'"]
)
def test_a_build_needs_no_standard_stream(small, command, streams):
    done = shell(small, f"PYTHONUNBUFFERED=1 {command} {streams}")
    assert (done.returncode, small.value("k")) == (0, 7)
    assert all(json.loads(line) for line in done.stdout.splitlines())


def test_text_for_a_closed_stream_does_not_go_to_the_other(small):
    done = shell(small, "batchjit cache stats 2>&-")
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("flags", ["--dry-run", "--module absent", "--jobs none"])
def test_json_that_cannot_be_written_is_an_error(small, flags):
    done = shell(small, f"batchjit build --json {flags} >/dev/full")
    assert done.returncode
    assert "cannot write to standard output: No space left on device" in done.stderr


@pytest.mark.parametrize("command", ["build", "init", "inspect"])
def test_a_current_folder_that_is_gone_is_named_as_the_cause(small, command):
    done = shell(small, f"mkdir gone; cd gone; rmdir ../gone; batchjit {command}")
    assert done.returncode == 2
    assert "the current folder has been removed" in done.stderr


def test_a_build_with_full_paths_needs_no_current_folder(small):
    small.write("k.cu", "#warning mind\n" + storing(7))
    done = shell(small, f"mkdir gone; cd gone; rmdir ../gone; batchjit build {small.root}")
    assert (done.returncode, small.value("k")) == (0, 7)
    assert f"{small.root}/k.cu:1: warning" in done.stderr


@pytest.mark.slow
def test_watch_goes_on_when_its_project_is_removed_and_comes_back(small, tmp_path):
    copy = shutil.copytree(small.root, tmp_path / "copy")
    (copy / "k.cu").write_text(storing(8))
    with small.start("watch", "--json") as process:
        try:
            summaries = (json.loads(line) for line in process.stdout if '"summary"' in line)
            assert next(summaries)["ok"]
            shutil.rmtree(small.root.rename(tmp_path / "removed"))
            assert not next(summaries)["ok"]
            copy.rename(small.root)
            assert next(summaries)["ok"]
        finally:
            process.terminate()
    assert small.value("k") == 8


@pytest.mark.slow
@pytest.mark.parametrize("name", ["-x.cu", "a b'\"$.cu", "two\nlines.cu", "é€.cu"])
def test_a_source_may_have_any_name_in_utf8(project, name):
    project.write("v.h", "#define V 7")
    project.write(name, '#include "v.h"\n' + storing("V"))
    project.manifest("[modules.k]\nsources = '*.cu'")
    run = project.build(env={"PYTHONIOENCODING": "ascii"})
    assert run.events("job")[0]["source"].endswith(name)
    assert project.value("k") == 7


@pytest.mark.slow
@pytest.mark.parametrize("what", ["source", "header", "absent header", "flag"])
def test_a_name_that_is_not_utf8_is_spelled_out(small, what):
    if what == "source":
        small.write(f"{LATIN}.cu", "")
    if what == "header":
        small.write(f"{LATIN}.h", "")
    if "header" in what:
        small.write("k.cu", b'#include "l\xe9.h"\n')
    flags = ["--report", "report.html", *["--module", LATIN] * (what == "flag")]
    run = small.build(*flags, status=1 if "header" in what else 2)
    assert "l\\xe9" in run.events("diagnostic")[0]["message"]
    assert not run.summary["ok"]


@pytest.mark.slow
@pytest.mark.parametrize("mebibytes", [150, 200])
def test_too_little_address_space_is_named_as_the_cause(small, mebibytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20,) * 2)

    with small.start("build", preexec_fn=limit) as process:
        said = process.communicate(timeout=60)[1]
    assert process.returncode in (1, 2)
    assert "raise `ulimit -v`" in said
    assert "Traceback" not in said


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        ImportError("_ssl.so: failed to map segment from shared object"),
        RuntimeError("can't allocate read lock"),
        RuntimeError("can't start new thread"),
    ],
)
def test_each_way_that_python_runs_out_of_memory_is_explained(error):
    assert "raise `ulimit -v`" in str(errors.explained(error))


def test_a_bug_is_not_passed_off_as_the_systems_fault():
    for bug in (KeyError(), ImportError("x"), ExceptionGroup("", [MemoryError(), KeyError()])):
        assert errors.explained(bug) is bug
    assert "out of memory" in str(errors.explained(ExceptionGroup("", [MemoryError()] * 2)))
