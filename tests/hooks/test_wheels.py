"""The hatchling hook and the setuptools plugin, through real sdists, wheels and installs."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tomllib
import venv
import zipfile

import pytest

from batchjit.hooks.package import Package
from batchjit.hooks.sdist import files as sdist_files
from support import CONFIGS, storing

EXAMPLES = {"hatchling": "vectorops", "setuptools": "smoothing"}
BACKENDS = {"hatchling": "hatchling.build", "setuptools": "setuptools.build_meta"}
ONE_ARCH = {"BATCHJIT_ARCHS": "8.6"}
HOOK = "[tool.hatch.build.hooks.batchjit]\n"

each_backend = pytest.mark.parametrize("backend", BACKENDS)


def python(project, *arguments, cwd=None, env=None, ok=True, program=sys.executable):
    done = subprocess.run(
        [program, *map(str, arguments)],
        cwd=cwd or project.root,
        env=os.environ | project.env | {"SOURCE_DATE_EPOCH": "1700000000"} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (done.returncode == 0) == ok, done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout


def call_backend(project, backend, kind, **options):
    """What a frontend does, without its start-up time."""
    shutil.rmtree(project.root / "dist", ignore_errors=True)
    code = f"import {BACKENDS[backend]} as backend; backend.build_{kind}('dist')"
    return python(project, "-c", code, **options)


def distribution(project, backend, kind, **options):
    call_backend(project, backend, kind, **options)
    (path,) = (project.root / "dist").iterdir()
    return path


def contents(path):
    if path.suffix == ".whl":
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    with tarfile.open(path) as archive:
        files = [member for member in archive if member.isfile()]
        return {each.name.partition("/")[2]: archive.extractfile(each).read() for each in files}


def example(new_project, backend):
    return new_project(backend, copy_of=CONFIGS / f"{backend}_package")


def edit(project, old, new):
    text = (project.root / "pyproject.toml").read_text()
    assert old in text
    project.write("pyproject.toml", text.replace(old, new))


def bare_python(folder, wheel):
    """A new environment that holds only this wheel."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    shutil.unpack_archive(wheel, site, "zip")
    return folder / "bin/python"


READ = """
import importlib.util, {package}.kernels as kernels
assert not importlib.util.find_spec("batchjit") and not importlib.util.find_spec("nvidia")
(name,) = kernels.modules()
module = kernels.module(name, **kernels.variants(name)[0])
print(module.data[:4].hex(), module.symbol(module.kernels[-1]), module.path)
"""
SYMBOLS = {"hatchling": "_Z5scaleIfEvPT_di", "setuptools": "_ZN12batchjit_v0_7averageEPKfPfi"}


@pytest.mark.slow
@each_backend
def test_an_example_goes_from_its_sdist_to_a_machine_with_no_compiler(
    new_project, tmp_path, backend
):
    project = example(new_project, backend)
    project.env |= ONE_ARCH
    sdist = distribution(project, backend, "sdist")
    flags = ["--no-index", "--no-deps", "--no-cache-dir", "--no-build-isolation", "--verbose"]
    assert " 0 cached" in python(project, "-m", "pip", "wheel", *flags, "-w", "first", sdist)
    (wheel,) = (project.root / "first").iterdir()
    assert "ok: 0 compiled" in call_backend(project, backend, "wheel")
    assert wheel.read_bytes() == (project.root / "dist" / wheel.name).read_bytes()
    assert b"batchjit" not in next(v for k, v in contents(wheel).items() if "METADATA" in k)

    venv.create(tmp_path / "env", symlinks=True)
    program = tmp_path / "env/bin/python"
    python(project, "-m", "pip", "--python", program, "install", "--no-index", "--no-deps", wheel)
    code = READ.format(package=EXAMPLES[backend])
    magic, symbol, path = python(project, "-I", "-c", code, program=program).split()
    assert (magic, symbol) == ("50ed55ba", SYMBOLS[backend])
    assert path.startswith(str(tmp_path / "env"))


@pytest.mark.slow
@each_backend
def test_an_editable_install_builds_in_place(new_project, tmp_path, backend):
    project = example(new_project, backend)
    wheel = distribution(project, backend, "editable", env=ONE_ARCH)
    code = READ.format(package=EXAMPLES[backend])
    printed = python(project, "-I", "-c", code, program=bare_python(tmp_path / "env", wheel))
    assert f"{SYMBOLS[backend]} {project.root}/src/" in printed


@each_backend
def test_an_example_tells_uv_of_all_its_sources(backend):
    root = CONFIGS / f"{backend}_package"
    keys = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["uv"]["cache-keys"]
    watched = {path for key in keys if "file" in key for path in root.glob(key["file"])}
    assert {root / name for name in sdist_files(Package(root), pytest.fail)} <= watched


def small(project, manifest, out="made"):
    head = f"[project]\nname = 'made'\nversion = '1'\n{HOOK}[tool.batchjit]\nname = 'made'\n"
    project.write("pyproject.toml", f"{head}out = '{out}'\nemit = 'python'\n{manifest}")
    project.write(".gitignore", "made/\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "kind"),
    [("hatchling", "editable"), ("setuptools", "editable"), ("setuptools", "wheel")],
)
def test_the_generated_package_can_be_the_only_one(project, tmp_path, backend, kind):
    small(project, f"modules.k.code = '''{storing(1)}'''")
    program = bare_python(tmp_path / "env", distribution(project, backend, kind, env=ONE_ARCH))
    code = "import made; print(made.module('k').symbol('k'))"
    assert python(project, "-I", "-c", code, program=program) == "k\n"


@pytest.mark.slow
@each_backend
def test_the_sdist_has_what_any_arch_or_profile_reads_and_no_outputs(project, backend):
    small(
        project,
        """
        defaults.include_dirs = ["third party"]
        profiles.other = { include_dirs = ["other"], options = ["--pre-include=first.h"] }
        modules.k = { sources = ["cuda/{KIND}/*.cu"], matrix.KIND = ["a"] }
        modules.inline.code = '''#include "inline.h"'''
        """,
    )
    needed = {
        "cuda/a/k.cu": '#include <lib/api>\n#if __CUDA_ARCH__ > 900\n#include "../new.h"\n#endif\n',
        "cuda/new.h": "#include <only_other.h>\n#include <../../outside.h>\n",
        "third party/lib/api": '#if __has_include("probed.h")\n#endif\n' + storing(1),
        "third party/lib/probed.h": "",
        "other/only_other.h": "#include CHOSEN\n",
        "other/deep/chosen.cuh": "",
        "first.h": "",
        "inline.h": storing(2),
    }
    for name, text in {**needed, "cuda/b/unused.cu": "", "../outside.h": ""}.items():
        project.write(name, text)
    (project.root / ".gitignore").unlink()
    selection = "[tool.hatch.build.targets.sdist]\ninclude = ['made']\n"
    edit(project, HOOK, f"{HOOK}{selection}[tool.setuptools]\npackages = []\n")
    project.build("--arch", "80")

    assert "cannot carry ../outside.h" in call_backend(project, backend, "sdist")
    names = contents(next((project.root / "dist").iterdir())).keys()
    own = {"pyproject.toml", "PKG-INFO", "setup.cfg"}
    assert {name for name in names if ".egg-info" not in name} - own == needed.keys()


def test_the_sdist_has_files_of_options_and_warns_of_what_a_link_hides(project):
    small(project, "modules.k = { code = '#include <lib.h>', options = ['-optf=flags'] }")
    project.write("flags", "-Xcompiler -Iinc")
    project.write("vendor/include/lib.h", '#include "../config.h"')
    project.write("vendor/config.h", "")
    (project.root / "inc").symlink_to("vendor/include")
    said = []
    names = sdist_files(Package(project.root), said.append)
    assert names == ["flags", "inc/lib.h", "pyproject.toml"]
    assert "cannot carry inc/../config.h, which has `..` after a symbolic link" in said[0]


@pytest.mark.slow
def test_the_hook_finds_a_manifest_elsewhere(project):
    project.write("pyproject.toml", f"[project]\nname='p'\nversion='1'\n{HOOK}manifest='cuda'\n")
    project.write("p/__init__.py", "")
    manifest = f"name = 'p'\nout = '../p/data'\nmodules.k.code = '''{storing(1)}'''"
    project.write("cuda/batchjit.toml", manifest)
    files = contents(distribution(project, "hatchling", "wheel", env=ONE_ARCH))
    assert {"p/__init__.py", "p/data/index.json", "p/data/k.fatbin"} <= files.keys()


@pytest.mark.slow
def test_the_plugin_keeps_a_custom_command_and_drops_old_variants(new_project):
    project = example(new_project, "setuptools")
    project.write(
        "own.py",
        "from setuptools.command.build import build\n"
        "class Build(build):\n    def run(self):\n        super().run()\n        print('own!')\n",
    )
    edit(
        project,
        "[tool.batchjit]\n",
        "[tool.setuptools]\ncmdclass.build='own.Build'\n[tool.batchjit]\n",
    )
    env = ONE_ARCH | {"PYTHONPATH": os.pathsep.join([str(project.root), *sys.path])}
    assert "own!" in call_backend(project, "setuptools", "wheel", env=env)
    first = contents(next((project.root / "dist").iterdir()))
    assert "smoothing/kernels/average.1.fatbin" in first

    edit(project, "RADIUS = [1, 2]", "RADIUS = [2]")
    files = contents(
        distribution(project, "setuptools", "wheel", env=env | {"BATCHJIT_ARCHS": "8.6+PTX"})
    )
    (entry,) = json.loads(files["smoothing/kernels/index.json"])["modules"]
    assert [image["arch"] for image in entry["images"]] == ["sm_86", "compute_86"]
    assert [n for n in files if n.endswith(".fatbin")] == [f"smoothing/kernels/{entry['file']}"]


def test_the_plugin_does_nothing_without_its_table(project):
    project.write("pyproject.toml", "[project]\nname = 'plain'\nversion = '1'\n")
    project.write("plain/__init__.py", "")
    project.manifest("[modules.k]\ncode = 'does not compile'")
    code = (
        "import sys, setuptools.build_meta as backend; backend.build_wheel('dist');"
        "print(*sorted(name for name in sys.modules if name.startswith('batchjit')))"
    )
    printed = python(project, "-c", code)
    assert "build_kernels" not in printed
    loaded = "batchjit batchjit.errors batchjit.hooks batchjit.hooks.setuptools_plugin"
    assert printed.splitlines()[-1] == loaded


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "code", "out", "message"),
    [
        ("hatchling", "oops", "made", "error: batchjit: 1 job failed"),
        ("setuptools", "oops", "made", "error: batchjit: 1 job failed"),
        ("hatchling", "", "build/kernels", "out: `build/kernels` cannot go into a wheel; name a"),
        ("setuptools", "", "../made", "out: `../made` cannot go into a wheel"),
    ],
)
def test_a_failure_stops_the_wheel_with_a_message(project, backend, code, out, message):
    small(project, f"modules.k.code = '''{storing(1)}{code}'''", out)
    assert message in call_backend(project, backend, "wheel", env=ONE_ARCH, ok=False)


def test_the_hook_refuses_a_key_that_it_would_ignore(new_project):
    project = example(new_project, "hatchling")
    edit(project, HOOK, HOOK + "archs = ['sm_80']\n")
    printed = call_backend(project, "hatchling", "wheel", ok=False)
    assert "tool.hatch.build.hooks.batchjit.archs: unknown key" in printed


@pytest.mark.slow
def test_a_wheel_with_host_code(new_project):
    project = example(new_project, "hatchling")
    edit(
        project,
        "[tool.batchjit.modules.scale]\n",
        '[tool.batchjit.modules.scale]\ncompiler = "nvcc"\n',
    )
    with open(project.root / "cuda/scale.cu", "a") as source:
        source.write("void run(short* x) { scale<<<1, 1>>>(x, 2.0, 1); }\n")
    files = contents(distribution(project, "hatchling", "wheel", env=ONE_ARCH))
    assert b'"scale<short>"' in files["vectorops/kernels/index.json"]
