"""A build from end to end: outputs, diagnostics, and what happens when things go wrong."""

import asyncio
import hashlib
import os
import pty
import re
import subprocess

import pytest

import batchjit
from support import CONFIGS, READABLE, cuobjdump, storing

MATRIX = "[modules.k]\nsources = 'k.cu'\nmatrix.VALUE = [11, 12, 13]\n"


@pytest.mark.slow
def test_the_demo_holds_the_right_archs_and_symbols(new_project):
    demo = new_project("demo", CONFIGS / "demo")
    run = demo.build()
    assert run.compiled == 42
    assert (run.events("notice"), len(list(demo.out.glob("*.fatbin")))) == ([], 5)
    for entry in demo.index()["modules"]:
        path = demo.out / entry["file"]
        assert entry["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
        assert re.findall(r"(sm_\d+)\.cubin", cuobjdump("-lelf", path)) == ["sm_80", "sm_90"]
        assert re.findall(r"(sm_\d+)\.ptx", cuobjdump("-lptx", path)) == ["sm_90"]
        symbols = re.findall(r"Function (\S+):", cuobjdump("-res-usage", path))
        group = (each for each in demo.index()["modules"] if each["file"] == entry["file"])
        assert sorted(symbols) == sorted([*{s for e in group for s in e["kernels"].values()}] * 2)
    assert demo.entry("elementwise")["kernels"]["axpy<__half>"] == "_Z4axpyI6__halfEvfPKT_PS1_i"
    assert demo.entry("stencil", RADIUS=1, ELEM="float")["file"] == "stencil.1.fatbin"


@pytest.mark.slow
def test_kernels_are_indexed_by_the_names_that_people_write(project):
    code = """
        namespace ops { __global__ void plain(int*) {} }
        __global__ void twice(int*) {}
        __global__ void twice(float*, int) {}
        template <int N> __global__ void sized() {}
        __constant__ int table[4];
    """
    for arch in ("sm_80", "compute_80", "lto_80"):
        project.manifest(f"[modules.k]\ncode = '''{code}'''\nkernels = ['sized< 4 >', '&table']")
        project.build("--arch", arch)
        assert project.entry("k")["kernels"] == {
            "ops::plain": "_ZN3ops5plainEPi",
            "twice(int*)": "_Z5twicePi",
            "twice(float*, int)": "_Z5twicePfi",
            "sized< 4 >": "_Z5sizedILi4EEvv",
            "&table": "table",
        }


@pytest.mark.slow
def test_the_bytes_depend_on_neither_jobs_nor_place_nor_line_ends(project, new_project):
    files = {
        "k.cu": '#include "h.h"\nnamespace { __global__ void hidden() {} }\n' + storing("f(VALUE)"),
        "h.h": '__device__ int f(int x) { assert(x > *R"(\n)"); return x; }\n',
        "batchjit.toml": READABLE.replace('"compute_80"', "80, 90") + MATRIX,
    }
    other = new_project("else where é")
    for name, text in files.items():
        project.write(name, text)
        other.write(name, "\ufeff" + text.replace("\n", "\r\n"))
    project.build("-j", "1")
    other.build("-j", "4")
    assert project.outputs() == other.outputs()
    assert str(project.root).encode() not in b"".join(project.outputs().values())


def test_fatbins_are_compressed_by_default(project):
    project.write("k.cu", storing(1))
    project.manifest(
        "[modules.plain]\nsources = 'k.cu'\ncompress = 'none'\n[modules.k]\nsources = 'k.cu'",
        'name = "t"\n',
    )
    project.build("--arch", "80")
    assert project.entry("k")["size"] < project.entry("plain")["size"] / 2


def test_headers_come_from_an_installed_package(project, tmp_path):
    (tmp_path / "site/fancy/include").mkdir(parents=True)
    (tmp_path / "site/fancy/__init__.py").write_text("raise SystemExit('imported')")
    (tmp_path / "site/fancy/include/fancy.h").write_text("#define FANCY 77")
    code = "#include <fancy.h>\n" + storing("FANCY")
    project.manifest(
        f"include_dirs = [{{ package = 'fancy', path = 'include' }}]\n[modules.k]\ncode = '''{code}'''"
    )
    project.build(env={"PYTHONPATH": str(tmp_path / "site")})
    assert project.value("k") == 77


@pytest.mark.slow
def test_a_repeated_error_is_shown_once(project):
    project.write("src/k.cu", "\n\n" + storing("missing"))
    project.manifest(f"[modules.k]\nsources = 'src/k.cu'\nmatrix.VALUE = {[*range(50)]}")
    run = project.run("build", "--keep-going", status=1)
    assert run.stderr.count('src/k.cu:3: error: identifier "missing" is undefined') == 1
    assert "in 50 variants" in run.stderr
    assert "k[VALUE=0] compute_80" in run.stderr
    assert run.stdout == ""


def test_an_error_in_inline_code_points_into_the_manifest(project):
    project.manifest(f"[modules.k]\ncode = '''\n// one\n{storing('missing')}'''")
    assert "batchjit.toml:8: error" in project.build(status=1).stderr


def test_a_matrix_key_that_breaks_a_toolkit_header_gets_a_hint(project):
    project.manifest(f"[modules.k]\ncode = '''{storing(1)}'''\nmatrix.T = ['float']")
    said = project.build(status=1).stderr
    assert "the matrix key `T`" in said
    assert said.count("error:") == 1
    assert "leave it out of the module's `macros`" in said


def test_dry_run_lists_and_writes_nothing(project):
    project.write("k.cu", storing("VALUE"))
    project.manifest(MATRIX)
    before = sorted(project.cache.rglob("*"))
    run = project.build("--dry-run")
    assert [event["kind"] for event in run.events("plan")] == ["compile", "fatbin"] * 3
    assert run.compiled == 0
    assert not project.out.exists()
    assert sorted(project.cache.rglob("*")) == before


def test_bad_input_ends_with_status_2_and_a_summary(project):
    assert project.build(status=2).summary["ok"] is False
    project.manifest("[modules.k]\nsources = 'k.cu'")
    project.write("k.cu", storing(1).encode("utf-16"))
    assert "save it as UTF-8" in project.build(status=2).stderr
    assert "did you mean `--no-cache`" in project.run("build", "--nocache", status=2).stderr


def test_a_terminal_gets_a_live_display(project):
    project.write("k.cu", storing("VALUE"))
    project.manifest(MATRIX)
    ours, theirs = pty.openpty()
    with project.start("build", stderr=theirs, stdout=subprocess.DEVNULL, env={"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError), open(ours, "rb", buffering=0) as screen:
            while True:
                shown += screen.read(4096)
    assert b"6/6" in shown
    assert b"\x1b[2K" in shown
    assert b"3 compiled" in shown


def test_the_python_api(project, capfd):
    project.write("k.cu", storing("VALUE"))
    project.manifest(MATRIX)
    seen = []
    result = batchjit.build(project.root, jobs=1, cache_dir=project.cache, on_event=seen.append)
    assert (result.out, result.compiled, seen[-1]["compiled"]) == (project.out, 3, 3)
    assert capfd.readouterr() == ("", "")

    async def inside_a_running_loop():
        return batchjit.build(project.root, cache_dir=project.cache)

    assert asyncio.run(inside_a_running_loop()).cached == 3
    project.write("k.cu", "oops")
    with pytest.raises(batchjit.BuildError, match=r"k\.cu:1: "):
        batchjit.build(project.root, cache_dir=project.cache)
    with pytest.raises(TypeError, match="did you mean `jobs`"):
        batchjit.build(project.root, job=1)


def test_a_name_that_is_not_utf8_is_refused(project):
    project.write(os.fsdecode(b"caf\xe9.cu"), storing(1))
    project.manifest("[modules.k]\nsources = '*.cu'")
    assert "is not valid UTF-8; rename it" in project.build(status=2).stderr
