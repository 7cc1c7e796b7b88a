"""Run plans for the service's threads: hits side by side, and compiles one batch at a time."""

import contextlib
import functools
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from batchjit import events
from batchjit.cache.results import Results
from batchjit.cache.store import Store
from batchjit.demand import turns
from batchjit.options import Options
from batchjit.plan.jobs import imageless
from batchjit.plan.jobs.base import Job
from batchjit.plan.planner import Plan
from batchjit.run.compilers import Compilers
from batchjit.run.control import Control
from batchjit.run.narrator import Narrator
from batchjit.run.progress import Progress
from batchjit.snapshot import Snapshot
from batchjit.toolchain.installation import Installation

if TYPE_CHECKING:
    from batchjit.cache.remote import Remote

_PAUSE_SECONDS = 0.02


class Workshop:
    def __init__(self, found: Installation, store: Store, options: Options) -> None:
        self.compilers = Compilers(found, store, options, lasting=True, open_ended=True)
        self._options = options
        self._busy = threading.Lock()

    @contextlib.contextmanager
    def results(
        self,
        library: str,
        plan: Plan,
        snapshot: Snapshot,
        store: Store,
        progress: Progress,
        control: Control,
    ) -> Iterator[Results]:
        """With the bytes of each fatbin, and of its images."""
        wanted: dict[Job, str | None] = dict.fromkeys(
            each for job in plan.fatbins for each in (job, *job.needs)
        )
        while True:
            # Whoever has the turn may be making just what is wanted here, so look again and again.
            started, results = time.monotonic(), Results(store, snapshot)
            with contextlib.closing(results.spool):
                if not results.resolve(plan.jobs, wanted):
                    narrator = Narrator(progress, snapshot.view, self.compilers.toolchain, None)
                    for job in plan.jobs:
                        if imageless.rejected(job, results.known) in (None, job):
                            narrator.cached(job, results.known[job])
                    progress.emit(events.Start(library, 0))
                    yield results
                    return
            with self._turn(plan) as is_ours:
                if is_ours:
                    from batchjit.run.batch import Batch

                    given = library, snapshot, self.compilers, store, self._remote, self._options
                    batch = Batch(*given, progress, control, keeps_images=True)
                    batch.run(plan, lambda job: None)
                    break
            control.check()
            time.sleep(_PAUSE_SECONDS + time.monotonic() - started)
        with contextlib.closing(batch):
            yield batch.results

    @contextlib.contextmanager
    def _turn(self, plan: Plan) -> Iterator[bool]:
        if not self._busy.acquire(blocking=False):
            yield False
            return
        try:
            keys = (job.key({}) for job in plan.compiles)
            with turns.taken(self._options.cache_dir, keys) as is_ours:
                yield is_ours
        finally:
            self._busy.release()

    @functools.cached_property
    def _remote(self) -> "Remote | None":
        if not self._options.remote_cache:
            return None
        from batchjit.cache.remote import Remote

        return Remote(self._options.remote_cache, self._options.remote_cache_read_only)
