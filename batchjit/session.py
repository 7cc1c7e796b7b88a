"""The builds of one output folder, with their reports: one for `build`, and many for `watch`."""

import os
from types import TracebackType
from typing import Self

from batchjit import events
from batchjit.errors import BatchjitError, explained
from batchjit.manifest import load
from batchjit.options import Options
from batchjit.output import index, ownership
from batchjit.output.index import Index
from batchjit.passes import Engine, Pass
from batchjit.pipeline import Pipeline
from batchjit.run.control import Control
from batchjit.run.progress import Progress
from batchjit.snapshot import Snapshot
from batchjit_workers.protocol import View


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
        self._origin = (
            manifest if isinstance(manifest, load.Origin) else load.origin(manifest, None)
        )
        self._options, self._listener, self._lasting = options, listener, lasting
        self._verifying = verifying
        self._engine = Engine(lasting=lasting)
        self._notices: set[str] = set()
        self._pipeline: Pipeline | None = None
        # That of the latest pass, which `watch` follows from another thread.
        self.snapshot = Snapshot(View(os.path.dirname(self._origin.path), {}))

    @property
    def index(self) -> Index | None:
        """What the latest build made, even if a check then failed it."""
        return self._pipeline.index if self._pipeline else None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._engine.close()

    def build(self, control: Control) -> events.Summary:
        """Build once. However it ends, the last event is a summary."""
        options = self._options
        logged = bool(options.report or options.junit)
        progress = Progress(self._listener, logged=logged, heard=self._notices)
        failure: BaseException | None = None
        try:
            self._engine.run(
                self._origin,
                options,
                progress,
                control,
                self._publish,
                keeps_images=self._verifying,
                reuses=not self._verifying,
                on_snapshot=self._follow,
            )
        except BaseException as error:
            failure = explained(error)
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

    def _follow(self, snapshot: Snapshot) -> None:
        self._pipeline, self.snapshot = None, snapshot

    def _publish(self, current: Pass) -> None:
        self._pipeline = Pipeline(current, verifying=self._verifying)
        self._pipeline.run()
        if self._lasting and self.index:
            current.snapshot.keep_eye_on([index.FILE, *self.index.listed()])
