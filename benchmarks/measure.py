"""Time a command, with the CPU time and the memory of all its processes."""

import contextlib
import mmap
import os
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path

MIB = 1 << 20


def resident(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE


def descendants(pid):
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat") as stat:
            parents.setdefault(int(stat.read().rpartition(")")[2].split()[1]), []).append(int(name))
    found = list(parents.get(pid, ()))
    for each in found:
        found += parents.get(each, ())
    return found


def total_resident(pids):
    """Pages that processes share count once for each, so this errs on the high side."""
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            total += resident(pid)
    return total


def run(command, cwd=None, env=None, sample_seconds=0.25, cores=None):
    figures = {"peak_mib": 0, "parent_mib": 0, "children_mib": 0}
    done = threading.Event()

    def sample():
        while not done.wait(sample_seconds):
            parent, rest = total_resident([process.pid]), total_resident(descendants(process.pid))
            for name, size in zip(figures, (parent + rest, parent, rest), strict=False):
                figures[name] = max(figures[name], round(size / MIB))

    # Children inherit the affinity of the thread that starts them.
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(everywhere)[:cores])
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        command = list(map(str, command))
        process = subprocess.Popen(
            command, cwd=cwd, env=os.environ | (env or {}), stdout=out, stderr=err
        )
        os.sched_setaffinity(0, everywhere)
        sampler = threading.Thread(target=sample)
        sampler.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        done.set()
        sampler.join()
        out.seek(0)
        err.seek(0)
        stdout = out.read()
        if process.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{stdout[-1500:]}{err.read()[-1500:]}")
    return {"seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime, **figures}, stdout


def median(samples):
    """Each figure's median, with the spread of the times."""
    times = [sample["seconds"] for sample in samples]
    medians = {name: statistics.median(each[name] for each in samples) for name in samples[0]}
    medians |= {"runs": len(samples), "fastest": min(times), "slowest": max(times)}
    return {name: round(value, 3) for name, value in medians.items()}
