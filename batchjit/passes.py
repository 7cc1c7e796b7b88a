"""The way from a manifest to checked results, which `build`, `watch`, `jit` and `show` all take.

A *pass* works on one snapshot of the files. The `Engine` reads the manifest, sets the pass up, and
hands it to a *task*, which plans what it wants, runs it and delivers it. `pipeline.py` publishes
a folder, and `demand/modules.py` hands modules back to a program. If an input changes meanwhile,
the engine starts over with a new pass.
"""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from batchjit import events, folders
from batchjit.cache.store import Store
from batchjit.errors import BuildError
from batchjit.manifest import load
from batchjit.options import Options
from batchjit.output import describe, optional, unassembled, unlike_nvcc
from batchjit.output.index import Entry
from batchjit.plan import aliases
from batchjit.plan.jobs.pack import PackJob
from batchjit.run.batch import Batch
from batchjit.run.compilers import Compilers
from batchjit.run.control import Control, Outdated
from batchjit.run.progress import Progress
from batchjit.run.turns import Turns
from batchjit.snapshot import Snapshot
from batchjit.text import shown
from batchjit.toolchain import installation
from batchjit.toolchain.installation import Toolchain
from batchjit_workers.protocol import View

if TYPE_CHECKING:
    from batchjit.cache.remote import Remote
    from batchjit.run.ahead import Ahead

T = TypeVar("T")

# How many passes a build may take because its inputs change under it.
_MOST_PASSES = 3


class Described(NamedTuple):
    # Every variant that compiled, also those that `limits` then leaves out.
    entries: list[tuple[PackJob, Entry]]
    # An error for each listed name that an image lacks.
    missing: list[events.Diagnostic]
    sifted: optional.Sifted


class Pass(NamedTuple):
    manifest: load.Manifest
    options: Options
    toolchain: Toolchain
    snapshot: Snapshot
    batch: Batch
    progress: Progress
    control: Control

    def check_folders(self) -> None:
        """For a plan that is made, whose globs have all been matched."""
        for closed in folders.unreadable(self.snapshot):
            self.progress.notice(f"{shown(closed)} cannot be read, so no source in it is built")

    def describe(self, fatbins: list[PackJob], notice: Callable[[str], None]) -> Described:
        entries, missing = describe.entries(fatbins, self.batch.results, notice)
        sifted = optional.sift(fatbins, entries, self.batch.results.known)
        return Described(entries, missing, sifted)

    def check(
        self, built: Described, other_symbols: Iterable[str] | None, *, verifying: bool = False
    ) -> None:
        """Report what is left out, and all warnings and errors. Raises BuildError for an error.

        `other_symbols` are the library's other kernels, or None if any may yet be asked for.
        """
        batch, sifted = self.batch, built.sifted
        for each in sifted.left_out:
            self.progress.emit(events.LeftOut(each.name, each.variant, each.arch, each.reason))
        fatbins = sifted.fatbins()
        for job, said in unlike_nvcc.warnings(fatbins, batch.results, self.snapshot, other_symbols):
            batch.warn(job, said)
        batch.report_errors(sifted.at_fault)
        unloadable = unassembled.problems(fatbins, batch.results.known, are_errors=verifying)
        self.progress.check([*built.missing, *sifted.problems, *unloadable])


class Engine:
    """What outlives a pass: the compilers with their PCHs, and the remote cache's connection."""

    def __init__(self, *, lasting: bool = False, ahead: "Ahead | None" = None) -> None:
        """A lasting engine expects more builds. With `ahead`, they come from many threads."""
        self._lasting, self._on_demand, self._ahead = lasting, bool(ahead), ahead
        self._turns = Turns() if ahead else None
        self._lock = threading.Lock()
        self._compilers: list[Compilers] = []
        self._remote: Remote | None = None

    def close(self) -> None:
        while self._compilers:
            self._compilers.pop().close()

    def run(
        self,
        origin: load.Origin,
        options: Options,
        progress: Progress,
        control: Control,
        task: Callable[[Pass], T],
        *,
        keeps_images: bool = False,
        reuses: bool = True,
        on_snapshot: Callable[[Snapshot], None] = lambda snapshot: None,
    ) -> T:
        """`keeps_images` and `reuses` are as for a `Batch`."""
        frozen = options.dry_run
        store = Store(options.cache_dir, options.cache_size, progress.notice, frozen=frozen)

        def one_pass() -> T:
            # The manifest's state is taken first, so that an edit just after it counts as a change.
            folder, name = os.path.split(origin.path)
            on_snapshot(before := Snapshot(View(folder, {})))
            before.state(name)
            manifest = origin.load(options.profile)

            found = installation.find(options.cuda or manifest.cuda)
            compilers = self._compilers_for(found, store, options, control)
            compilers.toolchain.nvccs.look_again()
            view, out = aliases.view_of(manifest, found), options.out or manifest.out
            on_snapshot(snapshot := Snapshot(view, out, before.states))
            given = manifest.name, snapshot, compilers, store, self._remote_for(options), options
            later = self._ahead.later(compilers.toolchain, view, options) if self._ahead else None
            batch = Batch(
                *given,
                progress,
                control,
                keeps_images=keeps_images,
                reuses=reuses,
                turns=self._turns,
                later=later,
            )
            with contextlib.closing(batch):
                toolchain = compilers.toolchain
                return task(Pass(manifest, options, toolchain, snapshot, batch, progress, control))

        # Under `watch` it is the user who edits, and may go on doing so.
        is_watching, passes = self._lasting and not self._on_demand, itertools.count(1)
        try:
            while True:
                try:
                    return one_pass()
                except Outdated as changed:
                    if next(passes) == _MOST_PASSES and not is_watching:
                        raise BuildError(f"{changed} keeps changing; build again") from None
                    progress.restart(str(changed))
        finally:
            store.settle()

    def _compilers_for(
        self, found: installation.Installation, store: Store, options: Options, control: Control
    ) -> Compilers:
        with self._lock:
            if not self._compilers or not self._compilers[-1].are(found):
                # On demand, the earlier ones may still be at work for another thread.
                if not self._on_demand:
                    self.close()
                self._compilers.append(
                    Compilers(
                        found,
                        store,
                        options,
                        lasting=self._lasting,
                        open_ended=self._on_demand,
                        check=control.check,
                    )
                )
            return self._compilers[-1]

    def _remote_for(self, options: Options) -> "Remote | None":
        if options.remote_cache and not options.dry_run and not self._remote:
            from batchjit.cache.remote import Remote

            self._remote = Remote(options.remote_cache, options.remote_cache_read_only)
        return self._remote
