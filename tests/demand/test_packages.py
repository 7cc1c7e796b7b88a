"""`jit = true`, BATCHJIT_RECORD and `recorded`: from a wheel to production, and back."""

import json
import shutil
import subprocess

import pytest

from demand.helpers import STORE, TEMPLATES, Watched, run
from hooks.test_wheels import BACKENDS, HOOK, bare_python, contents, distribution
from support import READABLE, storing
from test_loader import DRIVER

HEAD = 'jit = true\nemit = ["python"]\nrecorded = "seen.jsonl"\n' + READABLE
PYPROJECT = """
[build-system]
requires = []
build-backend = "{backend}"
[project]
name = "ops"
version = "1"
{hook}
[tool.batchjit]
name = "ops"
out = "src/ops/kernels"
emit = ["python"]
jit = true
recorded = "seen.jsonl"
[tool.batchjit.modules.k]
archs = ["compute_80"]
compress = "none"
merge = true
sources = ["cuda/k.cu"]
include_dirs = ["include"]
matrix.N = [1, 2]
"""
SOURCE = """
#if N > 5
#include <large.h>
#else
#define BASE 10
#endif
template <typename T> __global__ void fill(T* out) {}
""" + storing("BASE + N")
USE = """
    import re, sys
    sys.path.insert(0, sys.argv[1])
    from ops import kernels

    for n in (1, 7):
        try:
            module = kernels.module("k", N=n)
            print(str(n + (10 if n < 5 else 500)).encode() in module.data, "batchjit" in sys.modules)
            print(module.symbol("fill<short>")[-9:]) if n > 5 else None
        except LookupError as error:
            print(error)
"""


def line(variant, **more):
    return json.dumps({"format": 1, "library": "test", "module": "k", "variant": variant} | more)


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_read_only_wheel_compiles_a_miss_and_the_next_release_has_it(project, tmp_path, backend):
    hook = HOOK if backend == "hatchling" else ""
    project.write("pyproject.toml", PYPROJECT.format(backend=BACKENDS[backend], hook=hook))
    project.write("src/ops/__init__.py", "")
    project.write("cuda/k.cu", SOURCE)
    project.write("include/large.h", "#define BASE 500\n")
    wheel = distribution(project, backend, "wheel")
    assert not any(str(tmp_path).encode() in data for data in contents(wheel).values())
    bare = bare_python(tmp_path / "first", wheel)
    (site,) = tmp_path.glob("first/lib/*/site-packages")
    env = {"BATCHJIT_RECORD": str(project.root / "seen.jsonl"), "PYTHONDONTWRITEBYTECODE": "1"}

    hit, miss = run(project, USE, site, program=bare, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert hit == "True False"
    assert miss.startswith("k(N=7) was not built, and compiling it needs batchjit; pip install")

    def stamps():
        return {path: path.stat().st_mtime_ns for path in site.rglob("*")}

    before = stamps()
    (project.root / "include").rename(tmp_path / "away")
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    assert run(project, USE, site, env=env) == ["True False", "True True", "llIsEvPT_"]
    subprocess.run(["chmod", "-R", "u+w", site], check=True)
    (tmp_path / "away").rename(project.root / "include")
    assert (stamps(), list(project.scratch.iterdir())) == (before, [])
    recorded = (project.root / "seen.jsonl").read_text()
    assert recorded.splitlines() == [
        line({"N": "7"}, library="ops"),
        line({"N": "7"}, library="ops", kernel="fill<short>"),
    ]

    assert "seen.jsonl" in contents(distribution(project, backend, "sdist"))
    bare = bare_python(tmp_path / "second", distribution(project, backend, "wheel"))
    printed = run(project, USE, tmp_path, program=bare, env=env)
    assert printed[:2] == ["True False", "True False"]
    assert printed[2].endswith("EvPT_")
    assert (project.root / "seen.jsonl").read_text() == recorded


@pytest.mark.slow
def test_a_package_compiles_with_its_builds_profile_and_files_above_the_manifest(new_project):
    project = new_project("top/cuda")
    (project.root.parent / "shared.h").write_text("#define BASE 10\n")
    source = project.write("k.cu", '#include "../shared.h"\n' + storing("BASE + EXTRA + GIVEN + N"))
    module = f'[modules.k]\nsources = ["{source}"]\nmatrix.N = [1]\n'
    project.manifest(module + "[profiles.more]\ndefines.EXTRA = 700", HEAD)
    project.build("--profile", "more", "-DGIVEN=1000")
    site = project.root.parent.with_name("site")
    shutil.copytree(project.out, site / "kernels")
    (project.root.parent / "shared.h").unlink()
    source.unlink()
    code = """
        import batchjit, kernels
        kernels.prefetch("k", [{"N": 1}, {"N": 5}])
        print(b"1715;" in kernels.module("k", N=5).data, kernels.reload())
        try:
            batchjit.load("kernels").module("k", N=5)
        except LookupError as error:
            print(error)
    """
    printed = run(project, code, cwd=site, env={"BATCHJIT_PROFILE": "other"})
    assert printed == ["True False", "k has no variant (N=5); nearest: (N=1)"]


@pytest.mark.slow
def test_a_package_that_is_rebuilt_under_a_program_mixes_no_sources(project):
    project.manifest(STORE, HEAD)
    project.build()
    code = """
        import pathlib, sys, batchjit
        sys.path.append("build")
        import kernels
        manifest = pathlib.Path("batchjit.toml")
        manifest.write_text(manifest.read_text().replace("= N;", "= N + 300;"))
        batchjit.build(on_event=id)
        try:
            kernels.module("k", N=5)
        except kernels.LoadError as error:
            print("the package's own")
        print(kernels.reload(), b"305;" in kernels.module("k", N=5).data)
    """
    assert run(project, code) == ["the package's own", "True True"]
    project.manifest(STORE)
    project.build()
    assert {path.suffix for path in project.out.glob("*.*")} == {".fatbin", ".json"}


@pytest.mark.slow
def test_each_gpu_gets_an_image_that_fits_it(project):
    special = STORE.replace("modules.k", "modules.special") + 'archs = ["sm_120a"]\n'
    project.manifest(STORE + special + TEMPLATES, HEAD.replace("compute_80", "sm_80"))
    project.build()
    command = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1"]
    driver = DRIVER + "int cuInit(int flags) { return 0; }\n"
    driver += "int cuDeviceComputeCapability(int* a, int* b, int d) { *a = d ? 12 : 8; *b = d ? 0 : 6; return 0; }"
    subprocess.run(
        [*command, project.write("driver.c", driver), "-ldl"], cwd=project.root, check=True
    )
    code = """
        import ctypes, sys, batchjit
        events = []
        library = batchjit.jit(on_event=events.append)

        def archs():
            print(*sorted(e["arch"] for e in events if e.get("kind") == "compile"))
            events.clear()

        library.module("k", N=4)
        archs()
        driver = ctypes.CDLL("libcuda.so.1")
        driver.use_device(0)
        module = library.module("t")
        module.kernel("fill<int, 1>"), module.kernel("fill<int, 2>")
        archs()
        try:
            library.module("special", N=1)
        except batchjit.LoadError as error:
            print(error)
        driver.use_device(1)
        for _ in range(2):
            module.kernel("fill<int, 1>"), module.kernel("fill<int, 2>")
        library.module("special", N=1)
        archs()

        sys.path.append("build")
        import kernels
        loads = ctypes.c_int.in_dll(driver, "loads")
        for device in (0, 1, 0, 1):
            before = loads.value
            driver.use_device(device)
            kernels.module("k", N=1).kernel("k")
            print(loads.value - before, len(kernels.module("k", N=1)._supplied))
    """
    assert run(project, code, env={"LD_LIBRARY_PATH": str(project.root)}) == [
        "sm_120 sm_86",
        # On each GPU, one compile asks whether the instantiation uses a variable.
        "sm_86 sm_86 sm_86",
        "special is only for sm_120a, and not for sm_86; if its code runs there, add to its `archs`",
        "sm_120 sm_120 sm_120 sm_120a",
        *("1 0", "1 1", "0 1", "0 1"),
    ]


def test_a_partial_build_says_that_the_rest_may_not_match_the_sources(project):
    project.manifest(STORE + TEMPLATES, HEAD)
    project.build()
    assert project.build("--module", "k").events("notice") == []
    project.manifest(STORE + TEMPLATES.replace("N + M", "N - M"), HEAD)
    assert "build without --module before you ship" in project.build("--module", "k").stderr


@pytest.mark.slow
def test_a_variant_that_the_build_left_out_is_no_miss(project):
    project.manifest(STORE.replace("*out = N;", "static_assert(N != 2);") + "optional = true", HEAD)
    project.build()
    code = """
        import sys
        sys.path.append("build")
        import kernels
        for _ in range(2):
            kernels.prefetch("k", [{"N": 1}, {"N": 2}])
        try:
            kernels.module("k", N=2)
        except LookupError as error:
            print(str(error)[:32], "batchjit" in sys.modules)
        kernels.prefetch("k", [{"N": "4 - 2"}, {"N": 1}])
    """
    printed = run(project, code, env={"BATCHJIT_RECORD": "seen.jsonl"})
    assert printed == ["k(N=2) was left out of the build False"]
    assert not (project.root / "seen.jsonl").exists()


def test_only_what_the_manifest_lacks_is_recorded(project, monkeypatch):
    project.manifest(STORE + TEMPLATES)
    seen = project.write("seen.jsonl", line({"N": "8"}))
    monkeypatch.setenv("BATCHJIT_RECORD", str(seen))
    watched = Watched(project)
    watched.prefetch("k", [{"N": n} for n in (1, 8, 9)])
    watched.module("t").symbol("fill<int, 1>")
    with pytest.raises(Exception, match="undefined"):
        watched.module("k", N="typo")
    assert seen.read_text().splitlines() == [line({"N": "8"}), line({"N": "9"})]
    monkeypatch.setenv("BATCHJIT_RECORD", str(project.root))
    with pytest.warns(UserWarning, match="BATCHJIT_RECORD: cannot write"):
        assert watched.module("k", N=10).kernels == ("k",)


@pytest.mark.slow
def test_recorded_lines_are_built_in_one_order_and_outdated_ones_passed_over(project):
    project.manifest(STORE + 'matrix.ELEM = ["int"]\nwhere = ["N < 50"]', HEAD)
    assert project.build().compiled == 2
    lines = [
        line({"N": "10", "ELEM": "int"}),
        line({"N": 1, "ELEM": "short"}),
        line({"N": "9", "ELEM": "int"}),
        line({"N": "60", "ELEM": "int"}),
        line({"N": "3"}, module="gone"),
        line({"N": "4"}, library="another"),
    ]
    project.write("seen.jsonl", "\ufeff" + "\r\n\r\n".join(lines + lines[:1]))
    notices = [event["message"] for event in project.build().events("notice")]
    assert notices == [
        "seen.jsonl:9: passed over, since there is no module `gone`",
        "seen.jsonl:7: passed over, since k(N=60, ELEM=int) cannot be built: `where` asks for N < 50",
    ]
    built = [(*each["variant"].values(), "recorded" in each) for each in project.index()["modules"]]
    assert built[1:] == [
        ("2", "int", False),
        ("9", "int", True),
        ("10", "int", True),
        ("1", "short", True),
    ]
    code = """
        import batchjit
        library = batchjit.load("build/kernels")
        print(*(library.module("k", N=n).variant["ELEM"] for n in (1, 9)))
    """
    assert run(project, code) == ["int int"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<<<<<<< HEAD", "seen.jsonl:2: not a line that BATCHJIT_RECORD wrote"),
        (line({"N": "1"}, kernal="k"), "unknown field `kernal`"),
        (line([], format=2), "seen.jsonl:2 has format 2, from a newer batchjit"),
    ],
)
def test_a_bad_recorded_line_is_named(project, text, message):
    project.manifest(STORE, HEAD)
    project.write("seen.jsonl", f"\n{text}\n")
    assert message in project.build(status=2).stderr
