"""A project on disk that tests edit and build with the real program."""

import contextlib
import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

import in_process
from batchjit import events, options
from batchjit.cache.store import Store
from batchjit.errors import BuildError
from batchjit.manifest import load
from batchjit.plan import aliases, planner
from batchjit.run.batch import Batch
from batchjit.run.compilers import Compilers
from batchjit.run.control import Control
from batchjit.run.progress import Progress
from batchjit.snapshot import Snapshot
from batchjit.toolchain import installation as toolchain

ROOT = Path(__file__).parent.parent
CONFIGS = ROOT / "configs"
# `make setup` puts other releases of the compilers, and CUTLASS, in folders here.
TOOLCHAINS = ROOT / ".toolchains"

# Uncompressed PTX lets a test read the value that a kernel stores straight from the fatbin.
READABLE = 'name = "test"\n[defaults]\narchs = ["compute_80"]\ncompress = "none"\n'
NVCC = READABLE + 'compiler = "nvcc"\n'
# Heavy enough to get a PCH, and light enough to compile in a moment.
HALF = "#include <cuda_fp16.h>\n"


def storing(expression, name="k"):
    return f'extern "C" __global__ void {name}(int* out) {{ *out = {expression}; }}\n'


def _gpu_count():
    count = ctypes.c_int()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    driver.cuInit(0)
    driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


needs_gpu = pytest.mark.skipif(not _gpu_count(), reason="needs an NVIDIA GPU")


def needs(*programs):
    missing = [each for each in programs if not shutil.which(each)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def cuobjdump(*arguments):
    wheels = [Path(each, "nvidia/cu13/bin/cuobjdump") for each in sys.path]
    program = next((each for each in wheels if each.exists()), "cuobjdump")
    return subprocess.run([program, *arguments], capture_output=True, text=True, check=True).stdout


def toolchain_env(name):
    """The environment that puts one of the extra toolchains first."""
    if not (TOOLCHAINS / name).is_dir():
        pytest.skip(f"the {name} toolchain is not installed; `make setup` does that")
    return {"PYTHONPATH": str(TOOLCHAINS / name)}


def relocated_toolchain(folder, *, rebuilt=False):
    """The environment for the installed wheels at another path, or for another build of them."""
    nvrtc = Path(toolchain.find(None).libraries.nvrtc)
    shutil.copytree(nvrtc.parents[2], folder / "nvidia", copy_function=os.symlink)
    if rebuilt:
        for path in (folder / "nvidia/cu13/lib").glob("libnvrtc*"):
            path.unlink()
            shutil.copy(nvrtc.with_name(path.name), path)
        with open(folder / "nvidia/cu13/lib" / nvrtc.name, "ab") as file:
            file.write(b"\0")
    return {"PYTHONPATH": str(folder)}


def wait_for(condition, seconds=60, pause=0.005):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return value


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str

    def events(self, kind=None):
        every = [json.loads(line) for line in self.stdout.splitlines()]
        return [event for event in every if kind in (None, event["event"])]

    @property
    def summary(self):
        last = self.events()[-1]
        assert last["event"] == "summary"
        return last

    @property
    def compiled(self):
        return self.summary["compiled"]

    @property
    def pch(self):
        return self.summary["pch"]


class Project:
    def __init__(self, root, cache, scratch, *, own_process=False):
        self.root, self.cache, self._scratch = root, cache, scratch
        self._own_process, self._has_shared = own_process, False
        self.head = READABLE
        self.out = root / "build/kernels"
        self.env = {"BATCHJIT_CACHE_DIR": str(cache), "TMPDIR": str(scratch), "BATCHJIT_JOBS": "2"}
        root.mkdir(parents=True, exist_ok=True)
        scratch.mkdir(exist_ok=True)
        self._usual_env = dict(self.env)

    @property
    def scratch(self):
        assert not self._has_shared, "its builds ran elsewhere; mark the test `own_process`"
        return self._scratch

    def leftovers(self):
        """The temporary files that its builds have left."""
        return [*self._scratch.iterdir(), *(in_process.leftovers() if self._has_shared else ())]

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # By rename, as editors do, so that `watch` never sees half a file.
        staged = self._scratch.with_suffix(".edit")
        staged.write_bytes(content if isinstance(content, bytes) else content.encode())
        staged.replace(path)
        return path

    def manifest(self, text, head=None):
        """Write `head`, which ends inside [defaults], and then `text`."""
        head = self.head if head is None else head
        return self.write("batchjit.toml", head + textwrap.dedent(text))

    def start(self, *arguments, env=None, **popen):
        popen = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.root} | popen
        command = [sys.executable, "-m", "batchjit", *map(str, arguments)]
        return subprocess.Popen(
            command, env=os.environ | self.env | (env or {}), text=True, **popen
        )

    def run(self, *arguments, status=0, **options):
        """In this process, unless anything is unusual about the one that it would start."""
        is_usual = not options and self.env == self._usual_env and "--dask" not in arguments
        if (
            is_usual
            and not self._own_process
            and threading.current_thread() is threading.main_thread()
        ):
            self._has_shared = True
            run = Run(*in_process.run(arguments, self.root, self.env))
        else:
            with self.start(*arguments, **options) as process:
                streams = process.communicate(timeout=300)
            run = Run(process.returncode, *streams)
        assert "Traceback" not in run.stderr, run.stderr
        assert status in (None, run.status), run.stderr
        return run

    def build(self, *flags, **options):
        return self.run("build", "--json", *flags, **options)

    def index(self):
        return json.loads((self.out / "index.json").read_text())

    def entry(self, module, **variant):
        wanted = {key: str(value) for key, value in variant.items()}.items()
        entries = self.index()["modules"]
        (found,) = [e for e in entries if e["name"] == module and wanted <= e["variant"].items()]
        return found

    def fatbin(self, module, **variant):
        return self.out / self.entry(module, **variant)["file"]

    def value(self, module, **variant):
        """The constant that the module's `storing` kernel writes."""
        data = self.fatbin(module, **variant).read_bytes()
        (found,) = re.findall(rb"(?:mov\.[ubs]32\s+%r\d+|st\.global\.[ub]32\s+\S+), (-?\d+);", data)
        return int(found)

    def outputs(self, folder=None):
        return {path.name: path.read_bytes() for path in (folder or self.out).iterdir()}

    def clean_build(self, *flags, **options):
        """The outputs of the slowest and simplest way to build, and its run."""
        out = self.root.parent / f"{self.root.name}-clean"
        run = self.build("--no-cache", "--no-pch", "-j", "1", "--out", out, *flags, **options)
        return self.outputs(out), run

    def processes(self):
        """The fork servers and workers of this project's builds, as {pid: parent's pid}."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            try:
                ours = f"TMPDIR={self.scratch}/".encode() in (folder / "environ").read_bytes()
                if ours:
                    fields = (folder / "stat").read_text().rpartition(")")[2].split()
                    found[int(folder.name)] = int(fields[1])
            except OSError:
                continue
        return found

    def busy_workers(self):
        """The workers that have used over a quarter of a second, which only a slow compile does."""
        processes, found = self.processes(), []
        for pid in (pid for pid, parent in processes.items() if parent in processes):
            with contextlib.suppress(OSError):
                ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11]
                found += [pid] * (int(ticks) > 25)
        return found


def run_jobs(project, *, lasting=False, cache=None, **given):
    """Each compile's image, or None if it failed, with what it said; and the counts of PCHs."""
    manifest, found = load.load(str(project.root / "batchjit.toml")), toolchain.find(None)
    chosen = options.resolve({"keep_going": True, "jobs": 1, **given})
    heard, snapshot = [], Snapshot(aliases.view_of(manifest, found))
    progress, identified = Progress(heard.append), Store(str(project.cache), 1 << 30, pytest.fail)
    with contextlib.closing(Compilers(found, identified, chosen, lasting=lasting)) as compilers:
        plan = planner.make(manifest, chosen, compilers.toolchain, snapshot, progress.notice)
        store = Store(cache and str(cache), 1 << 30, pytest.fail)
        batch = Batch("test", snapshot, compilers, store, None, chosen, progress, Control())
        with contextlib.suppress(BuildError):
            batch.run(plan, lambda job: None)
    results = batch.results
    said = [each for each in heard if isinstance(each, events.Diagnostic)]
    return {
        events.label(job.module.name, job.variant): (
            results.data(job) if job in results.known and results.hold(job) else None,
            [each for each in said if each.job == job.id],
        )
        for job in plan.compiles
    }, progress.pch


# Keeps the compiler busy for minutes, so that a test can catch a worker at work.
ENDLESS = (
    "#define A(x) x x x x x x x x x x\n"
    + "".join(f"#if 0 {'A(' * 5}+1{')' * 5}\n#endif\n" for _ in range(5000))
    + storing(1)
)
