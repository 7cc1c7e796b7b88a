"""The tuning example's script, which checks every variant's result."""

import os
import re
import subprocess
import sys

import pytest

from support import CONFIGS, needs_gpu

pytestmark = needs_gpu


def test_the_script_checks_and_times_every_variant(new_project):
    pytest.importorskip("cupy")
    example = new_project("tuning", CONFIGS / "tuning")
    command = [sys.executable, example.root / "tune.py"]
    done = subprocess.run(command, env=os.environ | example.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    assert done.stdout.startswith(f"{len(example.index()['modules'])} variants gave the right")
    times = list(map(float, re.findall(r"([\d.]+) ms", done.stdout)))
    assert len(times) == 5 and 0 < times[0] <= times[-1]
