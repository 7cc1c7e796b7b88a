"""Run the launcher, and nvcc beside it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from batchjit.toolchain import nvcc

LAUNCHER = shutil.which("batchjit-nvcc", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
NVCC = os.environ.get("LAUNCHER_NVCC") or nvcc.locate("13")[0]
# nvcc names its files by its process id, and ptxas may tell how long it took.
_VARYING = re.compile(rb"tmpxft_[0-9a-f]{8}|Compile time = .*")


def run(project, *command, env=None):
    env = os.environ | project.env | (env or {})
    return subprocess.run(command, cwd=project.root, env=env, capture_output=True, check=False)


def skip_without(project, option):
    if option.encode() not in run(project, NVCC, "--help").stdout:
        pytest.skip(f"this nvcc has no {option}")


def calls(project):
    return json.loads(project.run("cache", "stats", "--json").stdout)["launcher"]


def ending(project, *launcher, arguments, env=None):
    """Its status, its two streams, and the files that it made, which are then removed."""
    before = set(project.root.rglob("*"))
    ended = run(project, *launcher, NVCC, *arguments, env=env)
    made = {}
    for path in filter(Path.is_file, set(project.root.rglob("*")) - before):
        made[path.name] = _VARYING.sub(b"", path.read_bytes())
        path.unlink()
    return ended.returncode, _VARYING.sub(b"", ended.stdout + b"\0" + ended.stderr), made


def counted(project, action):
    """What the action gives, and how its one call of the launcher ended."""
    before, result = calls(project), action()
    after = calls(project)
    (outcome,) = [name for name in after if after[name] != before[name] and name != "reasons"]
    return result, outcome


def like_nvcc(project, *arguments, env=None):
    """Check that the launcher does just what nvcc does, and say how it got there."""
    ours, outcome = counted(
        project, lambda: ending(project, LAUNCHER, arguments=arguments, env=env)
    )
    assert ours == ending(project, arguments=arguments, env=env)
    assert not project.leftovers()
    return outcome
