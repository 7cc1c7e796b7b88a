"""The store, what its keys cover, and what it explains."""

import fcntl
import json
import os
import random
import resource
import shutil
import time
from pathlib import Path

import pytest

from batchjit.cache.pchs import PchStore
from batchjit.cache.store import Store
from batchjit.toolchain import installation as toolchain
from support import HALF, relocated_toolchain, storing, wait_for

K = "[modules.k]\nsources = 'k.cu'\n"
MATRIX = K + "matrix.NT = [1, 2, 3, 4, 5, 6]\n"


@pytest.fixture
def built(project):
    project.write("include/v.h", "#define V 7\n__device__ void f() { int unused; }\n")
    project.write("k.cu", "#include <v.h>\n" + storing("V"))
    project.manifest("include_dirs = ['early', 'include']\n" + K)
    project.first = project.build()
    return project


@pytest.mark.slow
def test_a_hit_restores_outputs_and_warnings(built):
    before = built.outputs()
    (built.out / "k.fatbin").write_bytes(b"x" * len(before["k.fatbin"]))
    (built.out / "index.json").write_text('{"form')
    run = built.build()
    assert (run.compiled, run.summary["cached"], built.outputs()) == (0, 1, before)
    assert run.events("diagnostic") == built.first.events("diagnostic") != []
    shutil.rmtree(built.out)
    assert (built.build().compiled, built.outputs()) == (0, before)


def test_a_build_with_nothing_to_do_imports_nothing_heavy(built):
    run = built.build(env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip().split(".")[0] for line in run.stderr.splitlines()}
    assert "msgspec" in imported
    assert not imported & {
        "anyio",
        "asyncio",
        "cuda",
        "rich",
        "watchfiles",
        "subprocess",
        "obstore",
    }


@pytest.mark.slow
def test_a_comment_edit_stops_after_the_compile(compiler, project):
    project.write("k.cu", "__device__ int f();\n" + storing("f()"))
    project.manifest(K + "archs = 80\ncode = '__device__ int f() { return 1; }'")
    assert project.build().summary["linked"] == 1
    project.write("k.cu", "// A comment.\n__device__ int f();\n" + storing("f()"))
    jobs = project.build().events("job")
    assert [job["kind"] for job in jobs if job["status"] == "built"] == ["compile"]


@pytest.mark.slow
def test_another_place_and_environment_hit_the_same_cache(project, new_project, tmp_path):
    project.write(
        "h.h",
        "#include <cuda/std/array>\n__device__ int f(int x) { assert(x); return cuda::std::array<int, 2>{1, 2}[x]; }\n",
    )
    project.write("k.cu", '#include "h.h"\n#include <stdint.h>\n' + storing("f(*out)"))
    project.manifest("defines = 'CCCL_ENABLE_ASSERTIONS'\n" + K)
    project.build()
    elsewhere = relocated_toolchain(tmp_path / "site")
    package = Path(toolchain.__file__).parent.parent
    shutil.copytree(package, tmp_path / "site/batchjit")
    copy = new_project("copy", project.root)
    assert copy.build("--cache-dir", project.cache, env=elsewhere).compiled == 0
    assert copy.outputs() == copy.clean_build(env=elsewhere)[0]


@pytest.mark.slow
def test_another_build_of_the_compiler_rebuilds_everything(built, tmp_path):
    run = built.build("--explain", env=relocated_toolchain(tmp_path / "site", rebuilt=True))
    assert (run.compiled, built.value("k")) == (1, 7)
    assert "the compiler changed" in run.stderr


@pytest.mark.slow
@pytest.mark.parametrize("place", ["source", "header", "define"])
def test_a_compile_that_mentions_the_clock_is_never_cached(compiler, project, place):
    stamp = "#define STAMP __TIME__ __DATE__\n"
    project.write("h.h", HALF + stamp * (place == "header"))
    project.write(
        "k.cu", '#include "h.h"\n' + stamp * (place == "source") + storing("sizeof(STAMP)")
    )
    project.manifest(
        "defines.STAMP = '__TIME__ __DATE__'\n" * (place == "define") + K + "matrix.NT = [1, 2]"
    )
    assert [project.build("-j", "1").compiled for _ in range(2)] == [2, 2]
    assert project.value("k", NT=2) == 20


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["result", "reads", "blob", "toolchain", "history"])
def test_a_damaged_entry_is_a_miss_and_is_repaired(built, kind):
    before = built.outputs()
    entries = list(built.cache.glob(f"*/*/*.{kind}"))
    assert entries
    for path in entries:
        data = bytearray(path.read_bytes())
        data[-1] ^= 1
        path.write_bytes(data)
    for compiles in (kind in ("result", "reads", "blob"), 0):
        shutil.rmtree(built.out)
        assert (built.build().compiled, built.outputs()) == (compiles, before)


@pytest.mark.slow
def test_an_unwritable_or_full_cache_is_only_a_warning(built):
    blocked = built.write("a file", "") / "cache"
    run = built.build("--cache-dir", blocked)
    assert (run.compiled, run.stderr.count("cannot write to the cache")) == (1, 1)

    # Each compile's entry is larger than the limit, and the compressed outputs are not.
    built.write("k.cu", "__device__ int big[20000] = {1};\n" + storing("big[*out]"))
    built.manifest(K + "archs = 80\ncompress = 'size'")
    run = built.build(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60_000,) * 2))
    assert "cannot write to the cache" in run.stderr
    assert not list(built.cache.rglob("*.tmp"))


@pytest.mark.parametrize("link", ["home", "home/cache"])
def test_a_link_that_leads_nowhere_is_named(tmp_path, link):
    (tmp_path / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).symlink_to("gone")
    folder, said = f"{tmp_path}/home/cache", []
    Store(folder, 1 << 20, said.append).put("blob", "0" * 64, b"")
    PchStore(folder, 1 << 20, said.append).put_note("seen", "key", 1)
    cause = f"{tmp_path / link} is a link to gone, which is missing; make that folder"
    assert said == [f"cannot write to the cache in {folder}: {cause}"] * 2


def test_the_least_recently_used_entries_go_first(tmp_path):
    store = Store(str(tmp_path), 5500, pytest.fail)
    keys = [f"{number:064x}" for number in range(6)]
    for age, key in enumerate(keys[:5]):
        store.put("blob", key, bytes(1000))
        (path,) = tmp_path.glob(f"*/*/{key[2:]}.blob")
        os.utime(path, (age, age))
    store.settle()
    assert store.get("blob", keys[0])
    store.put("blob", keys[5], bytes(1000))
    store.settle()
    assert [bool(store.get("blob", key)) for key in keys] == [True, False, False, True, True, True]


def test_a_build_with_nothing_to_do_marks_only_what_has_lain_idle(built):
    kinds = ("result", "reads", "blob")
    entries = [path for kind in kinds for path in built.cache.glob(f"*/*/*.{kind}")]
    assert {path.suffix[1:] for path in entries} == set(kinds)
    for idle, is_marked in ((60, False), (3600, True)):
        then = int(time.time()) - idle
        for path in entries:
            os.utime(path, (then, then))
        assert built.build().compiled == 0
        assert {path.stat().st_mtime > then for path in entries} == {is_marked}


def test_cache_commands_touch_only_their_own_files(built):
    shelf = next(built.cache.glob("*/??"))
    mine = [built.cache / "notes.txt", shelf.parent / "notes.txt", shelf / "notes.blob"]
    for path in mine:
        path.write_text("mine")

    def stats():
        return json.loads(built.run("cache", "stats", "--json").stdout)

    full = stats()
    assert full["results"] == 2
    built.run("cache", "prune", "--max-size", full["bytes"] - 1)
    assert 0 < stats()["bytes"] < full["bytes"]
    built.run("cache", "clear")
    assert sorted(path for path in built.cache.rglob("*") if path.is_file()) == sorted(mine)


@pytest.mark.slow
def test_explain_says_why(built):
    def reasons():
        return [
            each["text"]
            for event in built.build("--explain", "--dry-run").events("explain")
            if event["kind"] == "compile"
            for each in event["reasons"]
        ]

    assert reasons() == []
    built.write("include/v.h", "#define V 8\n")
    assert reasons() == ["include/v.h changed"]
    built.write("early/v.h", "#define V 9\n")
    built.write("k.cu", "#include <v.h>\n" + storing("V + 1"))
    built.manifest("include_dirs = ['early', 'include']\ndefines = 'FAST'\n" + K)
    expected = ["k.cu changed", "option -DFAST added", "early/v.h appeared", "include/v.h changed"]
    assert reasons() == expected
    assert f"compile k compute_80 (k.cu): {'; '.join(expected)}" in built.build("--explain").stderr


@pytest.mark.parametrize("change", ["matrix.N = [1, 3]", "matrix.N = [1, 2]\nmerge = false"])
def test_explain_says_that_a_group_has_other_variants(project, change):
    project.write("k.cu", storing("N"))
    project.manifest(f"merge = true\n{K}\nmatrix.N = [1, 2]")
    project.build()
    project.manifest(f"merge = true\n{K}\n{change}")
    first = project.build("--explain", "--dry-run").events("explain")[0]
    assert [each["text"] for each in first["reasons"]] == [
        "the variants that are merged with it changed"
    ]


def test_explain_names_only_what_a_profile_changed(built):
    built.manifest("include_dirs = ['early', 'include']\n" + K + "[profiles.p]\ndebug = 'lines'")
    said = built.build("--explain", "--dry-run", "--profile", "p").stderr
    assert ": option -lineinfo added; the folder that debug info records changed\n" in said


@pytest.mark.slow
@pytest.mark.own_process
def test_eight_builds_at_once_on_an_empty_cache(project):
    project.write("k.cu", HALF + storing("NT"))
    project.manifest(MATRIX)
    shutil.rmtree(project.cache)
    outs = [project.out] * 4 + [project.root / f"out{number}" for number in range(4)]
    builds = [project.start("build", "--json", "--out", out) for out in outs]
    said = [build.communicate(timeout=200) for build in builds]
    assert [build.returncode for build in builds] == [0] * 8
    # The four that share a folder take turns, so at most one of them has anything to compile.
    assert (
        sorted(json.loads(out.splitlines()[-1])["compiled"] for out, _ in said[:4])[:3] == [0] * 3
    )
    clean = project.clean_build()[0]
    assert all(project.outputs(out) == clean for out in outs)
    assert project.build().compiled == 0
    assert not project.processes()


def test_a_build_says_that_it_waits_for_the_folder(built):
    folder = os.open(built.out, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    with built.start("build") as process:
        assert "waiting for another build" in process.stderr.readline()
        assert process.poll() is None
        os.close(folder)
        assert "ok: 0 compiled" in process.communicate(timeout=60)[1]


@pytest.mark.slow
@pytest.mark.own_process
def test_a_killed_build_resumes_and_leaves_nothing_running(project):
    project.manifest(MATRIX)
    chance = random.Random(7)
    for attempt in range(5):
        project.write("k.cu", HALF + storing(f"NT + {attempt * 10}"))
        with project.start("build", "--json") as process:
            events = [json.loads(process.stdout.readline()) for _ in range(1 + attempt * 3)]
            time.sleep(chance.random() * 0.02)
            process.kill()
        wait_for(lambda: not project.processes())
        # Python tries $TMPDIR with a file of its own, which a kill at that moment leaves behind.
        assert not list(project.scratch.glob("batchjit*"))
        finished = sum(event.get("kind") == "compile" for event in events)
        assert project.build().compiled <= 6 - finished
        assert [project.value("k", NT=n) - n for n in range(1, 7)] == [attempt * 10] * 6
        assert len(project.outputs()) == 7


@pytest.mark.slow
def test_the_host_compiler_is_asked_once_for_all_modules(with_nvcc, tmp_path):
    log, host = tmp_path / "log", tmp_path / "gcc"
    host.write_text(f'#!/bin/sh\necho "$1" >> {log}\nexec gcc "$@"\n')
    host.chmod(0o755)
    with_nvcc.write("k.cu", storing(1))
    modules = "".join(f"[modules.{name}]\nsources = 'k.cu'\n" for name in "abc")
    with_nvcc.manifest(f"options = ['-ccbin={host}']\n{modules}")
    with_nvcc.build("--dry-run")
    assert log.read_text().count("-print-prog-name") == 1


@pytest.mark.slow
@pytest.mark.own_process
def test_the_tracer_is_built_once_and_taken_from_no_other_user(with_nvcc, tmp_path):
    log, host = tmp_path / "log", tmp_path / "gcc"
    host.write_text(f'#!/bin/sh\necho "$1" >> {log}\nexec gcc "$@"\n')
    host.chmod(0o755)
    with_nvcc.manifest(f"options = ['-ccbin={host}']\n{K}")

    def built_so_far(value):
        with_nvcc.write("k.cu", storing(value))
        with_nvcc.build()
        assert with_nvcc.value("k") == value
        return log.read_text().count("-shared")

    assert [built_so_far(1), built_so_far(2)] == [1, 1]
    for path in with_nvcc.cache.glob("*/*.tracer"):
        path.chmod(0o666)
    assert built_so_far(3) == 2
