import contextlib
import math
import os
import shutil
import signal

import pytest
from hypothesis import settings

from batchjit import options
from batchjit.cache.store import Store
from batchjit.manifest import load
from batchjit.plan import aliases, planner
from batchjit.run import runner
from batchjit.run.compilers import Compilers
from batchjit.run.reuse import Reuse
from batchjit.snapshot import Snapshot
from batchjit.toolchain import installation
from batchjit_workers.protocol import Keep
from support import NVCC, Project, storing

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

for name in list(os.environ):
    if name.startswith("BATCHJIT_") or name in ("GITHUB_ACTIONS", "MAKEFLAGS"):
        del os.environ[name]

# A shell's background job ignores Ctrl-C, and so would every program that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def known_toolchain(tmp_path_factory):
    """A cache that has identified the compilers and holds nothing else, to spare each test that."""
    base = tmp_path_factory.mktemp("toolchain")
    project = Project(base / "project", base / "cache", base / "scratch")
    project.manifest(f"[modules.k]\ncode = '''{storing(1)}'''")
    project.build()
    for path in project.cache.glob("*/*/*"):
        if path.suffix != ".toolchain":
            path.unlink()
    return project.cache


@pytest.fixture
def new_project(request, tmp_path, known_toolchain):
    """Makes projects, each with a cache of its own."""

    def make(name, copy_of=None):
        if copy_of:
            shutil.copytree(copy_of, tmp_path / name, ignore=shutil.ignore_patterns("build"))
        shutil.copytree(known_toolchain, tmp_path / f"{name}-cache")
        folders = (tmp_path / f"{name}{part}" for part in ("", "-cache", "-scratch"))
        return Project(*folders, own_process=bool(request.node.get_closest_marker("own_process")))

    return make


@pytest.fixture
def project(new_project):
    return new_project("project")


@pytest.fixture(scope="session")
def known_nvcc(tmp_path_factory, known_toolchain):
    """The same, with nvcc identified too."""
    base = tmp_path_factory.mktemp("nvcc")
    project = Project(base / "project", base / "cache", base / "scratch")
    shutil.copytree(known_toolchain, project.cache)
    project.manifest(f"[modules.k]\ncode = '''{storing(1)}'''", NVCC)
    project.build()
    for path in project.cache.glob("*/*/*"):
        if path.suffix != ".toolchain":
            path.unlink()
    return project.cache


@pytest.fixture
def with_nvcc(project, known_nvcc):
    """The project, whose manifests now choose nvcc."""
    shutil.copytree(known_nvcc, project.cache, dirs_exist_ok=True)
    project.head = NVCC
    return project


@pytest.fixture(params=["nvrtc", pytest.param("nvcc", marks=pytest.mark.slow)])
def compiler(request):
    """Runs a test with each compiler. It must come before any fixture that writes a manifest."""
    if request.param == "nvcc":
        request.getfixturevalue("with_nvcc")
    return request.param


@pytest.fixture
def always_keeping(monkeypatch):
    """Builds in this process keep even the quickest compile's code. Lists the jobs that reuse it."""
    jobs, attempt = [], Reuse.attempt

    async def noting(self, job, *others):
        trial = await attempt(self, job, *others)
        jobs.extend([job] if trial.reply else [])
        return trial

    monkeypatch.setattr(runner, "KEEP", Keep(most_share=math.inf, least_seconds=-math.inf))
    monkeypatch.setattr(Reuse, "attempt", noting)
    return jobs


@pytest.fixture
def planned(project):
    project.write("k.cu", storing(1))

    def make(text, head='name = "test"\n', **given):
        if text is not None:
            project.manifest(text, head)
        chosen = options.resolve({"cache_dir": project.cache, **given})
        make.notices = []
        manifest = load.load(load.find(str(project.root)), chosen.profile)
        found, store = installation.find(None), Store(chosen.cache_dir, 1 << 30, pytest.fail)
        with contextlib.closing(Compilers(found, store, chosen)) as compilers:
            snapshot = Snapshot(aliases.view_of(manifest, found))
            return planner.make(
                manifest, chosen, compilers.toolchain, snapshot, make.notices.append
            )

    return make
