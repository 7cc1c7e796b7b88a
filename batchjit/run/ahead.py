"""Make PCHs beside the requests of a program, so that none of them waits for one.

A request that could leave a PCH for later ones compiles plain, and says which it wishes for. One
thread here compiles just those directives, on compilers of its own and at the lowest priority. That
leaves the PCH in the cache, where the next request finds it, as any other process would.
"""

import contextlib
import functools
import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from batchjit.cache.store import Store
from batchjit.options import Options
from batchjit.plan.planner import Plan
from batchjit.run.batch import Batch, Later
from batchjit.run.compilers import Compilers
from batchjit.run.control import Control
from batchjit.run.hosts import capacity
from batchjit.run.progress import Progress
from batchjit.snapshot import Snapshot
from batchjit.toolchain.installation import Toolchain
from batchjit_workers.protocol import View

if TYPE_CHECKING:
    from batchjit.run.pch.recurring import Wish

# A program's first headers are likely to come again. After so many, they must have come twice.
_GUESSES = 2
_MOST_WAITING = 8
# A program that misses once and ends would otherwise never get its PCH.
_GRACE_SECONDS = 2.0
_LOWEST_PRIORITY = 19


class Ahead:
    """Its methods may be called from many threads."""

    def __init__(self, prefix: str) -> None:
        """`prefix` starts the name of its temporary folder."""
        self._prefix, self._folder = prefix, ""
        self._lock, self._control = threading.Lock(), Control()
        # By a PCH's key. The first is being made.
        self._tasks: dict[str, Callable[[], None]] = {}
        self._thread: threading.Thread | None = None
        self._guesses, self._has_recurring = 0, False

    def later(self, toolchain: Toolchain, view: View, options: Options) -> Later:
        place = functools.partial(self._place, options)

        def put_off(wish: "Wish") -> None:
            self._add(wish, functools.partial(self._make, wish, toolchain, view, options))

        # Otherwise it is made as in a build: by the second request that has those headers.
        has_room = (options.jobs or capacity.cpus()) > 1 and not options.max_memory
        return Later(place, is_awaited=True, put_off=put_off if has_room else None)

    def close(self, *, patiently: bool) -> None:
        if thread := self._thread:
            thread.join(_GRACE_SECONDS if patiently and self._has_recurring else 0)
            self._control.stop()
            thread.join()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _place(self, options: Options) -> tuple[str, int]:
        """The cache, or if that keeps no PCH, a folder that lasts as long as this process."""
        with contextlib.suppress(OSError):
            if options.cache_dir and options.pch_size:
                os.makedirs(options.cache_dir, exist_ok=True)
                if os.access(options.cache_dir, os.W_OK):
                    return options.cache_dir, options.pch_size
        with self._lock:
            if not os.path.isdir(self._folder):
                os.makedirs(tempfile.gettempdir(), 0o700, exist_ok=True)
                self._folder = tempfile.mkdtemp(prefix=self._prefix)
            return self._folder, options.pch_size or Options().pch_size

    def _add(self, wish: "Wish", task: Callable[[], None]) -> None:
        with self._lock:
            self._has_recurring |= wish.is_recurring
            self._guesses += not wish.is_recurring and wish.key not in self._tasks
            is_likely = wish.is_recurring or self._guesses <= _GUESSES
            if wish.key in self._tasks or len(self._tasks) > _MOST_WAITING or not is_likely:
                return
            self._tasks[wish.key] = task
            if len(self._tasks) == 1:
                self._has_recurring = wish.is_recurring
                self._thread = threading.Thread(target=self._work, name="batchjit-ahead")
                self._thread.start()

    def _work(self) -> None:
        # On Linux a priority is a thread's own, and goes to the processes that it starts.
        os.nice(_LOWEST_PRIORITY)
        while True:
            with self._lock:
                key, task = next(iter(self._tasks.items()))
            # Whatever is wrong with these headers, the request itself has said so.
            with contextlib.suppress(Exception):
                self._control.check()
                task()
            with self._lock:
                del self._tasks[key]
                if not self._tasks:
                    return

    def _make(self, wish: "Wish", toolchain: Toolchain, view: View, options: Options) -> None:
        progress, later = Progress(lambda event: None), Later(lambda: self._place(options))
        store = Store(None, 0, progress.notice)
        alone = replace(options, jobs=1, dask=None, explain=False)
        compilers = Compilers(
            toolchain.installation, store, alone, lasting=True, open_ended=True, toolchain=toolchain
        )
        given = "", Snapshot(view), compilers, store, None, alone, progress, self._control
        with contextlib.closing(compilers), contextlib.closing(Batch(*given, later=later)) as batch:
            batch.run(Plan([wish.job], [wish.job], [], [wish.job.module]), lambda job: None)
