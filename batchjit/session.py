"""The one way into a build, and what `watch` keeps from one build to the next."""

import functools
import importlib
import itertools
import os
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self

import msgspec

from batchjit import events
from batchjit.cache.store import Store
from batchjit.errors import BatchjitError, BuildError, ConfigError
from batchjit.manifest import load
from batchjit.options import Options
from batchjit.pipeline import Pipeline
from batchjit.run.control import Control, Outdated
from batchjit.run.progress import Progress
from batchjit.snapshot import Snapshot
from batchjit.toolchain import installation as toolchain
from batchjit.toolchain.installation import Toolchain
from batchjit_workers.protocol import Abilities, Probe

if TYPE_CHECKING:
    from batchjit.cache.remote import Remote
    from batchjit.run.hosts.dask.cluster import Cluster
    from batchjit.run.hosts.local import LocalHost
    from batchjit.run.hosts.server import ForkServer
    from batchjit.run.pch.pool import PchPool

# How often a build starts over because its inputs changed under it.
_ROUNDS = 3


class BuildResult(msgspec.Struct, frozen=True):
    """What a successful build did. The counts are those of the `summary` event."""

    out: Path
    compiled: int
    linked: int
    cached: int
    seconds: float


class Session:
    """Everything costly in here is made on first use, since most builds have nothing to do."""

    def __init__(
        self,
        manifest: str | None,
        options: Options,
        emit: events.Listener,
        *,
        lasting: bool = False,
    ) -> None:
        self.manifest_path = load.find(manifest)
        self.options = options
        self.lasting = lasting
        self.pipeline: Pipeline | None = None
        self.snapshot = Snapshot("")
        self._emit = emit
        self._noticed: set[str] = set()
        self._installed: tuple[toolchain.Installation, str] | None = None
        self.store = Store(options.cache_dir, options.cache_size, self.warn, frozen=options.dry_run)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._drop_compilers()

    def warn(self, message: str) -> None:
        """A notice that is given once, however many builds follow."""
        if message not in self._noticed:
            self._noticed.add(message)
            self._emit(events.Notice(message))

    def build(self, control: Control) -> BuildResult:
        """Build once. However it ends, the last event is a summary."""
        log: list[events.Event] = []
        options = self.options

        def logged(event: events.Event) -> None:
            log.append(event)
            self._emit(event)

        progress = Progress(logged if options.report or options.junit else self._emit)
        failure: BaseException | None = None
        try:
            # Under `watch` it is the user who edits, and may go on doing so.
            for number in itertools.count(1):
                try:
                    self._go_round(progress, control)
                    break
                except Outdated as changed:
                    if number == _ROUNDS and not self.lasting:
                        raise BuildError(f"{changed} keeps changing; build again") from None
                    progress.go_round(str(changed))
        except UnicodeEncodeError as error:
            name = error.object.encode(errors="backslashreplace").decode()
            failure = ConfigError(f"the name {name} is not valid UTF-8; rename it")
        except OSError as error:
            failure = BuildError(f"{error.filename or 'the system'}: {error.strerror or error}")
        except BaseException as error:
            failure = error
        self.store.settle()
        if isinstance(failure, BatchjitError) and not progress.failed:
            progress.report(events.Diagnostic("error", str(failure)))

        summary = progress.summary(ok=failure is None)
        if options.report or options.junit:
            from batchjit import reports

            built = self.pipeline.index if self.pipeline else None
            try:
                reports.write(options, [*log, summary], built)
            except BatchjitError as error:
                progress.report(events.Diagnostic("error", str(error)))
                failure, summary = failure or error, progress.summary(ok=False)
        self._emit(summary)
        if failure:
            raise failure
        out = Path(self.snapshot.out)
        return BuildResult(out, summary.compiled, summary.linked, summary.cached, summary.seconds)

    def _go_round(self, progress: Progress, control: Control) -> None:
        self.pipeline = None
        self.snapshot = progress.snapshot = Snapshot(os.path.dirname(self.manifest_path))
        self.snapshot.state(os.path.basename(self.manifest_path))
        manifest = load.load(self.manifest_path, self.options.profile)
        self.pipeline = Pipeline(self, manifest, progress, control)
        self.pipeline.run()

    def toolchain(self, cuda: str | None) -> Toolchain:
        installation = toolchain.find(cuda)
        installed = installation, toolchain.signature(installation.libraries)
        if installed != self._installed:
            self._drop_compilers()
            self._installation = installation
            self._toolchain = toolchain.identify(installation, self.store, self._probe)
            self._installed = installed
        return self._toolchain

    def _probe(self) -> Abilities:
        # A new toolchain means work, so its modules are imported while the server starts.
        self.server.start()
        importlib.import_module("batchjit.run.loop")
        reply = self.server.ask(Probe())
        if reply.abilities is None:
            raise ConfigError(f"the compilers do not work: {reply.diagnostics[0].message}")
        return reply.abilities

    def _drop_compilers(self) -> None:
        if "server" in vars(self):
            self.server.close()
        for name in ("server", "local", "pchs"):
            vars(self).pop(name, None)

    @functools.cached_property
    def server(self) -> "ForkServer":
        from batchjit.run.hosts.server import ForkServer

        return ForkServer(self._installation.libraries)

    @functools.cached_property
    def local(self) -> "LocalHost":
        from batchjit.run.hosts.local import LocalHost

        return LocalHost(self.server, self.options.jobs, self.options.max_memory)

    @functools.cached_property
    def pchs(self) -> "PchPool":
        from batchjit.run.pch.pool import PchPool

        return PchPool(lasting=self.lasting)

    @functools.cached_property
    def remote(self) -> "Remote | None":
        if not self.options.remote_cache:
            return None
        from batchjit.cache.remote import Remote

        return Remote(self.options.remote_cache, self.options.remote_cache_read_only, self.warn)

    def cluster(self) -> "Cluster | None":
        if not self.options.dask:
            return None
        from batchjit.run.hosts.dask.cluster import Cluster

        return Cluster(self, self._toolchain)
