"""Waiting for another process's compile, and not waiting for one that is stuck."""

import contextlib
import itertools
import os
import signal
import subprocess
from types import SimpleNamespace

import pytest

from batchjit import options
from batchjit.cache.store import TURNS
from batchjit.run import turns
from demand.helpers import start
from support import wait_for

KEYS = [f"{number:04x}".ljust(64, "0") for number in range(3)]
HOLDER = """
    import sys
    from types import SimpleNamespace
    from batchjit import options
    from batchjit.run import turns

    turns._PULSE_SECONDS = 0.01
    jobs = [SimpleNamespace(key=lambda known, key=key: key) for key in sys.argv[1:]]
    plan = SimpleNamespace(compiles=jobs)
    with turns.Turns().waited_for(plan, options.resolve({}), lambda: jobs, print):
        input("holding\\n")
"""


class StillWaiting(Exception):
    pass


@contextlib.contextmanager
def holding(project):
    with start(project, HOLDER, *KEYS, stdin=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline() == "holding\n"
            yield holder
        finally:
            holder.kill()


def gets_a_turn(project, monkeypatch, between_looks, **given):
    """Within twice the time after which a holder counts as paused, by a clock of the test's own."""
    looks = itertools.count(1)
    clock = SimpleNamespace(monotonic=lambda: clock.now, sleep=lambda seconds: None, now=0)
    monkeypatch.setattr(turns, "time", clock)

    def check():
        between_looks()
        clock.now = next(looks)
        if clock.now > 2 * turns.SILENT_SECONDS:
            raise StillWaiting

    jobs = [SimpleNamespace(key=lambda known, key=key: key) for key in KEYS]
    plan, chosen = SimpleNamespace(compiles=jobs), {"cache_dir": project.cache, **given}
    with (
        contextlib.suppress(StillWaiting),
        turns.Turns().waited_for(plan, options.resolve(chosen), lambda: jobs, check),
    ):
        return True
    return False


@pytest.mark.slow
def test_a_holder_is_waited_for_unless_it_is_paused_or_the_timeout_ends(project, monkeypatch):
    def next_pulse():
        before = (project.cache / TURNS).read_bytes()
        wait_for(lambda: (project.cache / TURNS).read_bytes() != before)

    with holding(project) as holder:
        wait_for((project.cache / TURNS).read_bytes)
        assert not gets_a_turn(project, monkeypatch, next_pulse)
        assert gets_a_turn(project, monkeypatch, next_pulse, timeout=3)
        holder.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, holder.pid, os.WSTOPPED)
        assert gets_a_turn(project, monkeypatch, lambda: None)
