"""The one way into a build, and what `watch` keeps from one build to the next."""

import contextlib
import functools
import itertools
import os
from types import TracebackType
from typing import TYPE_CHECKING, Self

from batchjit import events
from batchjit.cache.store import Store
from batchjit.errors import BatchjitError, BuildError, explained
from batchjit.manifest import load
from batchjit.options import Options
from batchjit.output import index, ownership
from batchjit.output.index import Index
from batchjit.pipeline import Pipeline
from batchjit.plan import aliases
from batchjit.run.batch import Batch
from batchjit.run.compilers import Compilers
from batchjit.run.control import Control, Outdated
from batchjit.run.progress import Progress
from batchjit.snapshot import Snapshot
from batchjit.toolchain import installation
from batchjit_workers.protocol import View

if TYPE_CHECKING:
    from batchjit.cache.remote import Remote

# How often a build starts over because its inputs changed under it.
_ROUNDS = 3


class Session:
    def __init__(
        self,
        manifest: str | load.Origin | None,
        options: Options,
        listener: events.Listener,
        *,
        lasting: bool = False,
        verifying: bool = False,
    ) -> None:
        """A lasting session expects more builds, and edits in the middle of them."""
        origin = manifest if isinstance(manifest, load.Origin) else load.origin(manifest, None)
        self.manifest_path, self._table = origin.path, origin.table
        self._options, self._listener, self._lasting = options, listener, lasting
        self._verifying = verifying
        self._compilers: Compilers | None = None
        self._notices: set[str] = set()
        self._pipeline: Pipeline | None = None
        # That of the latest pass, which `watch` follows from another thread.
        self.snapshot = Snapshot(View(os.path.dirname(self.manifest_path), {}))

    @property
    def index(self) -> Index | None:
        """What the latest build made, even if a check then failed it."""
        return self._pipeline.index if self._pipeline else None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._compilers:
            self._compilers.close()

    def build(self, control: Control) -> events.Summary:
        """Build once. However it ends, the last event is a summary."""
        options = self._options
        logged = bool(options.report or options.junit)
        progress = Progress(self._listener, logged=logged, heard=self._notices)
        store = Store(
            options.cache_dir, options.cache_size, progress.notice, frozen=options.dry_run
        )
        failure: BaseException | None = None
        try:
            self._until_steady(store, progress, control)
        except BaseException as error:
            failure = explained(error)
        store.settle()
        self._notices = progress.notices
        if isinstance(failure, BatchjitError) and not progress.failed:
            progress.report([events.Diagnostic("error", str(failure))])

        summary = progress.summary(ok=failure is None)
        if logged:
            from batchjit import reports

            try:
                ownership.check_named(options, self.snapshot)
                reports.write(options, [*progress.log, summary], self.index)
            except BatchjitError as error:
                if str(error) != str(failure):
                    progress.report([events.Diagnostic("error", str(error))])
                failure, summary = failure or error, progress.summary(ok=False)
        self._listener(summary)
        if failure:
            raise failure
        return summary

    def _until_steady(self, store: Store, progress: Progress, control: Control) -> None:
        for number in itertools.count(1):
            try:
                return self._pass(store, progress, control)
            except Outdated as changed:
                # Under `watch` it is the user who edits, and may go on doing so.
                if number == _ROUNDS and not self._lasting:
                    raise BuildError(f"{changed} keeps changing; build again") from None
                progress.restart(str(changed))

    def _pass(self, store: Store, progress: Progress, control: Control) -> None:
        options = self._options
        folder, name = os.path.split(self.manifest_path)
        # Until it has been read, the manifest is the only input that is known.
        self._pipeline, self.snapshot = None, Snapshot(View(folder, {}))
        self.snapshot.state(name)
        manifest = load.load(self.manifest_path, options.profile, self._table)

        found = installation.find(options.cuda or manifest.cuda)
        compilers = self._compilers_for(found, store, control)
        view = aliases.view_of(manifest, found)
        snapshot = self.snapshot = Snapshot(view, options.out or manifest.out, self.snapshot.states)
        batch = Batch(
            manifest.name,
            snapshot,
            compilers,
            store,
            self._remote,
            options,
            progress,
            control,
            keeps_images=self._verifying,
        )
        self._pipeline = Pipeline(
            manifest,
            options,
            compilers.toolchain,
            snapshot,
            batch,
            progress,
            control,
            verifying=self._verifying,
        )
        with contextlib.closing(batch):
            self._pipeline.run()
        if self._lasting and self._pipeline.index:
            snapshot.keep_eye_on([index.FILE, *self._pipeline.index.listed()])

    def _compilers_for(
        self, found: installation.Installation, store: Store, control: Control
    ) -> Compilers:
        if self._compilers and not self._compilers.are(found):
            self._compilers.close()
            self._compilers = None
        if not self._compilers:
            self._compilers = Compilers(
                found, store, self._options, lasting=self._lasting, check=control.check
            )
        return self._compilers

    @functools.cached_property
    def _remote(self) -> "Remote | None":
        if not self._options.remote_cache or self._options.dry_run:
            return None
        from batchjit.cache.remote import Remote

        return Remote(self._options.remote_cache, self._options.remote_cache_read_only)
