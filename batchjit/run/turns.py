"""Take turns with other threads and processes, so that what many miss together is compiled once."""

import contextlib
import errno
import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator

from batchjit.cache.store import TURNS
from batchjit.plan.jobs.base import Job
from batchjit.plan.planner import Plan

_PAUSE_SECONDS = 0.02


class Turns:
    """Hits are served side by side. Of a process's threads, only one compiles at a time."""

    def __init__(self) -> None:
        self._compiling = threading.Lock()

    @contextlib.contextmanager
    def waited_for(
        self,
        plan: Plan,
        cache: str | None,
        find_missing: Callable[[], list[Job]],
        check: Callable[[], None],
    ) -> Iterator[list[Job]]:
        """The jobs still missing once it is our turn. `check` may raise to end the wait."""
        # Whoever has the turn may be making just what is wanted here, so look again and again.
        while True:
            started = time.monotonic()
            if not find_missing():
                yield []
                return
            with contextlib.ExitStack() as held:
                if self._take(plan, cache, held):
                    yield find_missing()
                    return
            check()
            # At most half the time goes into looking.
            time.sleep(_PAUSE_SECONDS + time.monotonic() - started)

    def _take(self, plan: Plan, cache: str | None, held: contextlib.ExitStack) -> bool:
        """Each compile is a lock of the kernel's on one byte of a file, so a kill leaves none."""
        if not self._compiling.acquire(blocking=False):
            return False
        held.callback(self._compiling.release)
        if not cache:
            return True
        try:
            os.makedirs(os.path.dirname(f"{cache}/{TURNS}"), exist_ok=True)
            file = held.enter_context(open(f"{cache}/{TURNS}", "ab"))  # noqa: SIM115
            # In one order, so that of two who want the same keys, one gets them.
            return all(
                _lock(file.fileno(), key) for key in sorted(j.key({}) for j in plan.compiles)
            )
        except OSError:
            # Where there can be no lock, the worst that happens is a second compile.
            return True


def _lock(descriptor: int, key: str) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(key[:15], 16))
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        raise
    return True
