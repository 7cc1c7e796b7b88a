"""The peer: cuda.core in a process pool. Usage: pool.py JOBS.json CORES [PCH_FOLDER]"""

import ctypes
import json
import multiprocessing
import os
import sys
from pathlib import Path

PLAN = json.loads(Path(sys.argv[1]).read_text())
# The same libraries as batchjit's in this run.
for path in PLAN["libraries"]:
    ctypes.CDLL(path)

from cuda.bindings import nvrtc  # noqa: E402
from cuda.core import Program, ProgramOptions  # noqa: E402

KEYWORDS = {
    "-default-device": "device_as_default_execution_space",
    "--device-int128": "device_int128",
    "--use_fast_math": "use_fast_math",
    "-w": "disable_warnings",
}


def start():
    if sys.argv[3:]:
        # The default heap is too small for CUB, and processes that share a folder collide.
        nvrtc.nvrtcSetPCHHeapSize(1 << 30)
        os.makedirs(f"{sys.argv[3]}/{os.getpid()}")


def build(numbered):
    number, job = numbered
    folder = sys.argv[3:] and Path(f"{sys.argv[3]}/{os.getpid()}")
    options = ProgramOptions(
        name=job["source"],
        arch=job["arch"],
        std=PLAN["std"],
        define_macro=list(job["macros"].items()) or None,
        include_path=PLAN["include_dirs"],
        **{KEYWORDS[option]: True for option in PLAN["options"]},
        no_cache=True,
        **({"pch": True, "pch_dir": str(folder)} if folder else {}),
    )
    program = Program(Path(job["source"]).read_text(), "c++", options)
    code = program.compile("cubin", name_expressions=tuple(job["kernels"]))
    Path(f"build/{number}.cubin").write_bytes(bytes(code.code))
    program.close()
    # Each PCH is some 300 MiB, so only a process's latest is kept.
    for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-1] if folder else ():
        old.unlink()


if __name__ == "__main__":
    os.makedirs("build", exist_ok=True)
    with multiprocessing.get_context("fork").Pool(int(sys.argv[2]), start) as pool:
        for _ in pool.imap_unordered(build, enumerate(PLAN["compiles"])):
            pass
