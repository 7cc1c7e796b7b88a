"""`library.compile` against a bare loop over cuda.core, each in a new process, taking turns."""

import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import measure
from builders import CORES, installation

ARCH = "sm_80"
# Each prints the seconds that it took to get ready, and then those of each string. batchjit is
# ready at its first `start` event, when the service is up and has loaded the compilers.
OURS = f"""
import json, sys, time
import batchjit
cache, texts, together = json.load(sys.stdin)
times = [time.perf_counter()]
def hear(event):
    if event["event"] == "start" and len(times) == 1:
        times.append(time.perf_counter())
library = batchjit.jit({{"name": "strings"}}, cache_dir=cache, arch="{ARCH}", on_event=hear)
for text in [texts] if together else texts:
    (library.compile_all if together else library.compile)(text)
    times.append(time.perf_counter())
print(json.dumps([b - a for a, b in zip(times, times[1:])]))
"""
# With the same libraries as batchjit's.
LOOP = f"""
import ctypes, json, sys, time
found, texts = json.load(sys.stdin)
times = [time.perf_counter()]
for path in found["libraries"].values():
    ctypes.CDLL(path)
from cuda.core import Program, ProgramOptions
folders = list(found["headers"].values())
options = ProgramOptions(arch="{ARCH}", std="c++17", include_path=folders, no_cache=True)
times.append(time.perf_counter())
for text in texts:
    Program(text, "c++", options).compile("cubin")
    times.append(time.perf_counter())
print(json.dumps([b - a for a, b in zip(times, times[1:])]))
"""
MEMORY = f"""
import os, sys
import batchjit, measure
library = batchjit.jit({{"name": "strings"}}, cache_dir=sys.argv[1], arch="{ARCH}")
for number in range(1, 401):
    table = ", ".join(str(number * each) for each in range(5000))
    library.compile("__device__ int table[] = {{" + table + "}};", kernels=["&table"])
    if number in (100, 400):
        print(measure.total_resident([os.getpid(), *measure.descendants(os.getpid())]))
"""


def reduction(number):
    """As a generator writes it: the includes, and then a kernel with its numbers filled in."""
    text = Path(__file__).with_name("kernels").joinpath("reduce.cu").read_text()
    values = {"THREADS": 32 * number, "ELEM": "float", "METHOD": "BLOCK_REDUCE_WARP_REDUCTIONS"}
    for name, value in values.items():
        text = text.replace(name, str(value))
    return text


def unrolled(number):
    """No header at all, and a second or two of code generation."""
    steps = (f"x = sinf(x * {number}.{step}f) + p[{step}];" for step in range(80))
    return f"__global__ void k(float* p) {{ float x = *p; {' '.join(steps)} *p = x; }}"


def own_headers(number):
    """A macro above the includes makes them other headers each time."""
    return f"#define GENERATION {number}\n{reduction(number)}"


def timed(program, *given):
    printed = subprocess.check_output(
        [sys.executable, "-c", program], input=json.dumps(given).encode()
    )
    start, *each = json.loads(printed)
    return start, each


def compare(folder, runs):
    found, cache, samples = installation({}), str(folder / "cache"), {}

    def race(texts, *, together=False, cold=True):
        if cold:
            shutil.rmtree(cache, ignore_errors=True)
        return timed(OURS, cache, texts, together), timed(LOOP, found, texts)

    def note(label, ours, theirs):
        figures = {"seconds": ours, "loop_seconds": theirs, "ratio": ours / theirs}
        samples.setdefault(label, []).append(figures)

    for _ in range(runs):
        (start, ours), (their_start, theirs) = race([reduction(n) for n in range(1, 17)])
        note("getting ready, empty cache", start, their_start)
        note("first string", ours[0], theirs[0])
        note("16 CUB strings", start + sum(ours), their_start + sum(theirs))
        (start, ours), (their_start, theirs) = race([reduction(17)], cold=False)
        note("new string, new process", start + ours[0], their_start + theirs[0])
        for label, make in (("no header", unrolled), ("other headers", own_headers)):
            texts = [make(n) for n in range(1, 7)]
            (start, ours), (their_start, theirs) = race(texts, cold=False)
            note(f"6 strings, {label}", start + sum(ours), their_start + sum(theirs))
        texts = [unrolled(n) for n in range(10, 10 + 2 * CORES)]
        (_, ours), (_, theirs) = timed(OURS, cache, texts, True), timed(LOOP, found, texts[:2])
        note(f"compile_all, {len(texts)} strings", ours[0], sum(theirs) * CORES)
    for label, every in samples.items():
        yield (
            label,
            {key: round(statistics.median(each[key] for each in every), 3) for key in every[0]},
        )

    printed = subprocess.check_output(
        [sys.executable, "-c", MEMORY, cache], cwd=Path(__file__).parent
    )
    early, late = (round(int(each) / measure.MIB, 1) for each in printed.split())
    yield "memory of all processes", {"after_100_mib": early, "after_400_mib": late}
