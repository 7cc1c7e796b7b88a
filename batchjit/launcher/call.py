"""One call of the launcher: the host's steps as nvcc lists them, around the device's jobs."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace

from batchjit import options
from batchjit.cache import calls
from batchjit.cache.store import Store
from batchjit.errors import BatchjitError, ConfigError
from batchjit.launcher import depfile, device, listing, request
from batchjit.launcher.listing import Listing, Step
from batchjit.launcher.request import PassOn, Request
from batchjit.options import Options
from batchjit.run.hosts import capacity, jobserver
from batchjit.run.progress import Progress
from batchjit_workers.cpp.includes import Entered, entered
from batchjit_workers.files import digest
from batchjit_workers.libc import die_with_parent
from batchjit_workers.protocol import FOLDER, Products


def stand_in(nvcc: str, arguments: list[str]) -> bool:
    """Whether the object is written. If not, nothing has been said, and nvcc is to run."""
    try:
        chosen = options.resolve({})
    except ConfigError as error:
        print(f"batchjit-nvcc: warning: {error}; going on without a cache", file=sys.stderr)
        return False
    progress, reason = Progress(lambda event: None), ""
    store = Store(chosen.cache_dir, chosen.cache_size, progress.notice)
    try:
        asked = request.read(arguments)
        with tempfile.TemporaryDirectory(prefix="batchjit-", ignore_cleanup_errors=True) as folder:
            call = _Call(nvcc, arguments, asked, folder)
            outcome = call.run(chosen, store, progress)
    except (PassOn, BatchjitError) as why:
        outcome, reason = "passed_on", str(why)
    except Exception as error:
        outcome, reason = "passed_on", f"batchjit failed with {type(error).__name__}"
    store.settle()
    calls.count(store, outcome, reason, progress.notices)
    if outcome != "passed_on":
        call.say()
    return outcome != "passed_on"


class _Call:
    def __init__(self, nvcc: str, arguments: list[str], asked: Request, folder: str) -> None:
        # nvcc does not quote this name everywhere.
        if not re.fullmatch(r"[\w./+-]+", folder):
            raise PassOn("the name of $TMPDIR has unusual characters")
        self._nvcc, self._arguments, self._asked, self._folder = nvcc, arguments, asked, folder
        self._listing = listing.of(nvcc, arguments, folder)
        self._object = self._listing.finishing[-1].after("-o")
        # By a step's place: what it wrote to standard output and to standard error.
        self._said: dict[int, tuple[bytes, bytes]] = {-1: (b"", self._listing.said)}

    def run(self, chosen: Options, store: Store, progress: Progress) -> calls.Outcome:
        steps = self._listing
        source = steps.split.after("--orig_src_file_name")
        # Whatever a step took from a pipe would be lost to nvcc.
        if not os.path.isfile(source) or source.startswith("@"):
            raise PassOn("its source is no plain file")
        nvcc = device.identify(shutil.which(self._nvcc) or self._nvcc, steps, store)
        self._host_step(steps.preprocess)
        self._host_step(self._seeded(steps).split if nvcc.programs.takes_seed else steps.split)

        on_host = entered(Path(steps.preprocess.after("-o")).read_bytes())
        build = device.DeviceBuild(steps, nvcc, self._folder, on_host)
        products, summary = build.run(replace(chosen, jobs=self._jobs()), store, progress)
        for arch, made in zip(steps.devices, products, strict=True):
            self._take(arch, made)
        if steps.depfile:
            Path(steps.depfile).write_bytes(self._dependencies(on_host, products))

        *packing, compiling = steps.finishing
        for step in packing:
            self._host_step(step)
        try:
            self._host_step(compiling)
        except BaseException:
            # GCC may also write beside the object, by its name, so it cannot be given another.
            with contextlib.suppress(OSError):
                if os.path.isfile(self._object):
                    os.unlink(self._object)
            raise
        if not summary.compiled:
            return "hit"
        return "reused" if summary.reused == summary.compiled else "compiled"

    def say(self) -> None:
        for _, streams in sorted(self._said.items()):
            for descriptor, data in enumerate(streams, 1):
                with contextlib.suppress(OSError), open(descriptor, "wb", closefd=False) as file:
                    file.write(data)

    def _seeded(self, steps: Listing) -> Listing:
        """Without a seed, a source that defines nothing external gets a new module id each time."""
        if "--frandom-seed" in steps.split.words:
            return steps
        # Objects that share an id share their anonymous namespaces in a link, even those of one
        # source. So the seed has all that tells two of them apart.
        every = [steps.preprocess, steps.split, *(s for d in steps.devices for s in d.steps())]
        words = [word.replace(self._folder, "") for step in every for word in step.words]
        seed = digest(ascii((os.getcwd(), self._object, words)).encode())
        arguments = [*self._arguments, f"--frandom-seed={int(seed[:8], 16) >> 1}"]
        return listing.of(self._nvcc, arguments, self._folder)

    def _jobs(self) -> int:
        threads = self._asked.threads
        if threads is None and not jobserver.is_offered():
            return 1
        return threads or capacity.cpus()

    def _take(self, arch: listing.Device, made: Products) -> None:
        for name, data in made.files.items():
            is_stub = name.endswith(".stub.c")
            whole = data.replace(FOLDER.encode(), self._folder.encode()) if is_stub else data
            Path(self._folder, os.path.basename(name)).write_bytes(whole)
        for step, log in zip(arch.steps(), made.logs, strict=True):
            self._said[step.place] = b"", log.replace(FOLDER, self._folder).encode()

    def _dependencies(self, on_host: Entered, products: list[Products]) -> bytes:
        steps = self._listing
        by_file = {steps.preprocess.after("-o"): on_host}
        for arch, made in zip(steps.devices, products, strict=True):
            by_file[arch.preprocess.after("-o")] = made.entered
        every = (each for file in steps.preprocessed for each in by_file[file])
        source = steps.split.after("--orig_src_file_name")
        return depfile.text(self._asked, source, self._object, every)

    def _host_step(self, step: Step) -> None:
        with subprocess.Popen(
            ["/bin/sh", "-c", step.line],
            env=os.environ | self._listing.variables | {"TMPDIR": self._folder},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # For make's jobserver.
            close_fds=False,
            process_group=0,
            preexec_fn=die_with_parent,
        ) as process:
            try:
                self._said[step.place] = process.communicate()
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                raise
        if process.returncode:
            raise PassOn("a host step failed")
