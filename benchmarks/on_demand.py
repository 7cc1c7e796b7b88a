"""What `batchjit.jit` costs: a hit in memory, a new process's hit in the cache, and a miss."""

import json
import shutil
import statistics
import subprocess
import sys
import time
import timeit
from pathlib import Path

import batchjit
from builders import installation

MANIFEST = """
name = "demand"
[modules.reduce]
sources = ["reduce.cu"]
matrix = { THREADS = [32], ELEM = ["float"], METHOD = ["BLOCK_REDUCE_WARP_REDUCTIONS"] }
"""
ARCH = "sm_80"
NEW_PROCESS = f"""
import sys, batchjit
events = []
library = batchjit.jit(sys.argv[1], cache_dir=sys.argv[2], arch="{ARCH}", on_event=events.append)
library.module("reduce", THREADS=64)
assert events[-1]["cached"] == 1
"""
# The same libraries as batchjit's. The first compile, which loads them, is left out of both.
PEER = f"""
import ctypes, json, sys, time
found, source, counts = json.loads(sys.argv[1])
for path in found["libraries"].values():
    ctypes.CDLL(path)
from cuda.core import Program, ProgramOptions
for threads in counts:
    macros = [f"THREADS={{threads}}", "ELEM=float", "METHOD=BLOCK_REDUCE_WARP_REDUCTIONS"]
    options = ProgramOptions(
        arch="{ARCH}",
        std="c++17",
        define_macro=macros,
        include_path=list(found["headers"].values()),
        no_cache=True,
    )
    started = time.perf_counter()
    Program(source, "c++", options).compile("cubin")
    print(time.perf_counter() - started)
"""


def seconds(function, *arguments, **keywords):
    started = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - started


def compare(folder, runs):
    source = Path(shutil.copy(Path(__file__).with_name("kernels") / "reduce.cu", folder))
    (folder / "batchjit.toml").write_text(MANIFEST)
    cache, counts = folder / "cache", [32 * n for n in range(2, 4 + min(2 * runs, 28))]
    library = batchjit.jit(folder, cache_dir=cache, arch=ARCH)
    first, *later = (seconds(library.module, "reduce", THREADS=n) for n in counts)

    hits = timeit.repeat(lambda: library.module("reduce", THREADS=64), number=10_000, repeat=11)
    yield "hit in memory", {"microseconds": round(statistics.median(hits) * 100, 2)}

    command = [sys.executable, "-c", NEW_PROCESS, folder, cache]
    taken = [seconds(subprocess.run, command, check=True) for _ in range(2 * runs + 1)]
    yield "new process, cache hit", {"seconds": round(statistics.median(taken), 3)}

    given = json.dumps([installation({}), source.read_text(), counts])
    printed = subprocess.check_output([sys.executable, "-c", PEER, given], text=True)
    theirs = statistics.median(map(float, printed.split()[1:]))
    for label, ours in [
        ("first miss, empty cache", first),
        ("second miss", later[0]),
        ("later misses", statistics.median(later[1:])),
    ]:
        figures = {"seconds": ours, "cuda_core_seconds": theirs, "ratio": ours / theirs}
        yield label, {key: round(value, 3) for key, value in figures.items()}
