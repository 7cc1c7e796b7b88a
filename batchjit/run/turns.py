"""Take turns with other threads and processes, so that what many miss together is compiled once.

Each compile is a lock of the kernel's on one byte of a file, so a kill leaves none. A process that
is paused does keep its locks. So a holder shows a *pulse*, by changing a byte of that file for each
key, and nobody waits for a key whose pulse has stopped. The worst that follows is a second compile.
"""

import contextlib
import errno
import fcntl
import math
import os
import threading
import time
from collections.abc import Callable, Iterator

from batchjit.cache.store import TURNS
from batchjit.options import Options
from batchjit.plan.jobs.base import Job
from batchjit.plan.planner import Plan

_PAUSE_SECONDS = 0.02
_PULSE_SECONDS = 1.0
# A holder counts as paused after this long without a pulse.
SILENT_SECONDS = 10.0


class Turns:
    """Hits are served side by side. Of a process's threads, only one compiles at a time."""

    def __init__(self) -> None:
        self._compiling = threading.Lock()

    @contextlib.contextmanager
    def waited_for(
        self,
        plan: Plan,
        options: Options,
        find_missing: Callable[[], list[Job]],
        check: Callable[[], None],
    ) -> Iterator[list[Job]]:
        """The jobs still missing once it is our turn. `check` may raise to end the wait."""
        claim = _Claim(plan, options)
        # Whoever has the turn may be making just what is wanted here, so look again and again.
        while True:
            started = time.monotonic()
            if not find_missing():
                yield []
                return
            with contextlib.ExitStack() as held:
                if self._compiling.acquire(blocking=False):
                    held.callback(self._compiling.release)
                    if claim.take(held):
                        yield find_missing()
                        return
            check()
            # At most half the time goes into looking.
            time.sleep(_PAUSE_SECONDS + time.monotonic() - started)


class _Claim:
    """One request's tries for the locks of its compiles."""

    def __init__(self, plan: Plan, options: Options) -> None:
        self._plan, self._cache = plan, options.cache_dir
        self._deadline = time.monotonic() + (options.timeout or math.inf)
        # For each key that another process holds: its last pulse, and when that was first seen.
        self._pulses: dict[str, tuple[bytes, float]] = {}

    def take(self, held: contextlib.ExitStack) -> bool:
        """False if another process is worth waiting for. The locks last as long as `held`."""
        if not self._cache:
            return True
        # In one order, so that of two who want the same keys, one gets them.
        keys = sorted(job.key({}) for job in self._plan.compiles)
        # Where there can be no lock, there is no wait.
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(f"{self._cache}/{TURNS}"), exist_ok=True)
            file = os.open(f"{self._cache}/{TURNS}", os.O_RDWR | os.O_CREAT, 0o666)
            held.callback(os.close, file)
            ours, awaited = list[str](), list[str]()
            for key in keys:
                # After the first that is worth a wait, only take the pulse of the others.
                if not awaited and _lock(file, key):
                    ours.append(key)
                elif self._may_be_at_work(file, key):
                    awaited.append(key)
            if awaited and time.monotonic() < self._deadline:
                return False
            held.enter_context(_pulsing(file, ours))
        return True

    def _may_be_at_work(self, file: int, key: str) -> bool:
        pulse, now = os.pread(file, 1, _pulse_offset(key)), time.monotonic()
        if key not in self._pulses or self._pulses[key][0] != pulse:
            self._pulses[key] = pulse, now
        return now - self._pulses[key][1] < SILENT_SECONDS


def _lock(file: int, key: str) -> bool:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(key[:15], 16))
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        raise
    return True


def _pulse_offset(key: str) -> int:
    """Keys may share one. The file then stays small, and a wait at worst ends later."""
    return int(key[:4], 16)


@contextlib.contextmanager
def _pulsing(file: int, keys: list[str]) -> Iterator[None]:
    def beat() -> None:
        while not ended.is_set():
            pulse = os.urandom(1)
            with contextlib.suppress(OSError):
                for key in keys:
                    os.pwrite(file, pulse, _pulse_offset(key))
            ended.wait(_PULSE_SECONDS)

    ended = threading.Event()
    thread = threading.Thread(target=beat, name="batchjit-pulse")
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
