"""A project whose kernels are compiled on demand."""

import os
import re
import subprocess
import sys
import textwrap

import batchjit
from support import storing

STORE = f"""
[modules.k]
code = '''{storing("N")}'''
matrix.N = [1, 2]
"""
TEMPLATES = """
[modules.t]
code = '''template <typename T, int N> __global__ void fill(T* out) { *out = N + M; }'''
matrix.M = [100]
kernels = ["fill<int, 1>"]
"""


def stored(module):
    """The constants that a module's kernels write."""
    pattern = rb"(?:mov\.[ubs]32\s+%r\d+|st\.global\.[ub]32\s+\S+), (-?\d+);"
    return [int(each) for each in re.findall(pattern, module.data)]


class Watched:
    """A library in this process, and its events."""

    def __init__(self, project, **options):
        self.events = []
        # A GPU in the machine would otherwise choose the arch.
        options = {"arch": "compute_80", "jobs": 2, "on_event": self.events.append} | options
        self.library = batchjit.jit(project.root, cache_dir=project.cache, **options)
        self.module, self.prefetch = self.library.module, self.library.prefetch

    def of(self, kind):
        return [event for event in self.events if event["event"] == kind]

    @property
    def compiled(self):
        return sum(event["compiled"] for event in self.of("summary"))


def start(project, code, *arguments, env=None, program=sys.executable, **popen):
    return subprocess.Popen(
        [program, "-u", "-c", textwrap.dedent(code), *map(str, arguments)],
        env=os.environ | project.env | {"CUDA_VISIBLE_DEVICES": ""} | (env or {}),
        text=True,
        **{"cwd": project.root, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | popen,
    )


def run(project, code, *arguments, **options):
    with start(project, code, *arguments, **options) as process:
        stdout, stderr = process.communicate(timeout=120)
    assert (process.returncode, stderr) == (0, "")
    return stdout.splitlines()
