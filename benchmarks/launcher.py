"""The files of `rebuilds`, as objects for two archs: the launcher against its peers."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import libraries
import measure
from rebuilds import EDITS, Checkout, Ninja, edit, entries, row, side_by_side

LAUNCHER = Path(sys.executable).with_name("batchjit-nvcc")
SECOND_ARCH = " --generate-code=arch=compute_90,code=sm_90"
# The launcher, which also notes how long each of the host's steps takes.
TIMED = """
import time
from batchjit.launcher import call, main
def timed(self, step, run=call._Call._host_step):
    started = time.perf_counter()
    run(self, step)
    print(time.perf_counter() - started, file=open("host-seconds", "a"), flush=True)
call._Call._host_step = timed
main()
"""


def build_file(launcher):
    two_archs = [each | {"command": each["command"] + SECOND_ARCH} for each in entries()]
    return libraries.ninja_file(two_archs, launcher, "-c")


class Sccache(Ninja):
    """Its server runs the compilers, so that is started here, and its time counted."""

    def build(self):
        socket = {"SCCACHE_SERVER_UDS": str(self.cache) + ".socket", "SCCACHE_DIR": str(self.cache)}
        self.env, serving = socket, {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1"}
        Path(socket["SCCACHE_SERVER_UDS"]).unlink(missing_ok=True)
        server = subprocess.Popen(["sccache"], env=os.environ | socket | serving)
        try:
            while not os.path.exists(socket["SCCACHE_SERVER_UDS"]):
                time.sleep(0.05)
            figures = super().build()
        finally:
            measure.run(["sccache", "--stop-server"], env=socket)
        usage = os.wait4(server.pid, 0)[2]
        figures["cpu_seconds"] += usage.ru_utime + usage.ru_stime
        return figures


def contents(file):
    """An object's machine code and host symbols, without the module id and nvcc's process id."""
    from support import cuobjdump

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        cuobjdump("-xelf", "all", file)
        code = sorted(map(libraries.machine_code, Path().iterdir()))
    symbols = subprocess.check_output(["nm", "--demangle", file], text=True)
    return code, sorted(re.sub(r"(?:_INTERNAL_|_GLOBAL__N_|tmpxft_)\w+", "", symbols).splitlines())


def objects(folder):
    return {each.name: contents(each) for each in folder.glob("*.o")}


def launcher(bench):
    libraries.install()

    def make(kind, command, variable=None):
        builder = bench.make(kind, Checkout({"build.ninja": build_file(command)}))
        builder.env = {variable: str(builder.cache)} if variable else {}
        return builder

    ours = make(Ninja, LAUNCHER, "BATCHJIT_CACHE_DIR")
    ccache, sccache = make(Ninja, "ccache", "CCACHE_DIR"), make(Sccache, "sccache")
    # Device code may hold a source's path, so nvcc builds the launcher's own checkout.
    plain = re.sub(r"\bbuild(?=/|\n)", "plain", build_file(""))
    (ours.folder / "plain.ninja").write_text(plain)

    def by_nvcc():
        shutil.rmtree(ours.folder / "plain", ignore_errors=True)
        return measure.run(["ninja", "-j", 1, "-f", "plain.ninja"], ours.folder)[0]

    def check_objects():
        made = objects(ours.folder / "build")
        assert [len(cubins) for cubins, _ in made.values()] == [2] * len(entries())
        assert made == objects(ours.folder / "plain")

    yield "cold, against nvcc", row(*side_by_side(ours.build, by_nvcc))
    check_objects()

    edit(EDITS["enum value"], ours, ccache, sccache)
    first, *_ = side_by_side(ours.build, sccache.build)
    yield "first edit", measure.median([first])

    edit(EDITS["prototype"], ours, ccache, sccache)
    (second, by_sccache), by_ccache = side_by_side(
        lambda: (ours.build(), sccache.build()), ccache.build
    )
    yield "second edit, against ccache", row(second, by_ccache)
    yield "second edit, against sccache", row(second, by_sccache)

    (ours.folder / "timed.py").write_text(TIMED)
    (ours.folder / "build.ninja").write_text(build_file(f"{sys.executable} timed.py"))
    seconds = ours.build()["seconds"]
    host = sum(map(float, (ours.folder / "host-seconds").read_text().split()))
    count = len(entries())
    yield "a hit", {"host_seconds": host / count, "other_seconds": (seconds - host) / count}


def has_tools():
    return libraries.has_tools() and shutil.which("sccache")
