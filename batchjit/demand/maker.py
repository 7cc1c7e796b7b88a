"""Answer a program's requests, each from the files as they are at that moment."""

import contextlib
import itertools
import os
import threading

import msgspec

from batchjit import events
from batchjit.cache.store import Store
from batchjit.demand import order
from batchjit.demand.messages import Inputs, Request
from batchjit.demand.workshop import Workshop
from batchjit.errors import BuildError, ConfigError, suggest
from batchjit.loader import LoadError
from batchjit.manifest import load
from batchjit.plan import aliases, planner, variants
from batchjit.plan.recorded import Recorded
from batchjit.plan.size import Tally
from batchjit.plan.unlisted import Choices
from batchjit.run.control import Control, Outdated
from batchjit.run.progress import Progress
from batchjit.snapshot import Snapshot
from batchjit.toolchain import installation
from batchjit_workers.files import digest, read_file
from batchjit_workers.protocol import View

# How often a request starts over because its inputs changed under it.
_ROUNDS = 3
_MAX_ERRORS = 10


class Maker:
    """Its methods may be called from many threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._workshops: list[Workshop] = []
        # By checksum: the sources of a package, which may not be unpacked where it lies.
        self._unpacked: dict[str, tuple[load.Origin, dict[str, object]]] = {}
        self._cleanup = contextlib.ExitStack()

    def close(self) -> None:
        self._cleanup.close()

    def answer(self, request: Request, tell: events.Listener, control: Control) -> object:
        request = self._opened(request)
        if request.verb == "make":
            return self._make(request, tell, control)
        manifest = _manifest(request)
        if request.verb == "modules":
            return list(_modules(request, manifest))
        if request.verb == "variants":
            module = _module(request, manifest)
            choices = _choices(manifest, module, Snapshot(View(manifest.root, {})), Progress(tell))
            return [each.texts for each in choices.every()]
        found = installation.find(request.options.cuda or manifest.cuda)
        snapshot = Snapshot(aliases.view_of(manifest, found), manifest.out)
        return not order.changed(request.sources, snapshot)

    def _opened(self, request: Request) -> Request:
        """The request, with a package's manifest in place of its archive."""
        path, checksum = request.origin, request.sources
        if not isinstance(path, str):
            return request
        with self._lock:
            if checksum not in self._unpacked:
                import tempfile

                from batchjit.output import sources

                data = read_file(path)
                if data is None or digest(data) != checksum:
                    raise LoadError(
                        f"{path} is missing, or is not the one that the package was imported with;"
                        " call its reload(), or install it again"
                    )
                folder = tempfile.TemporaryDirectory(prefix="batchjit-", ignore_cleanup_errors=True)
                place = self._cleanup.enter_context(folder)
                self._unpacked[checksum] = sources.unpack(data, place)
            origin, built_with = self._unpacked[checksum]
        options = msgspec.structs.replace(request.options, **built_with)
        return request._replace(origin=origin, options=options)

    def _make(self, request: Request, tell: events.Listener, control: Control) -> object:
        errors: list[events.Diagnostic] = []

        def hear(event: events.Event) -> None:
            if isinstance(event, events.Diagnostic) and event.severity == "error":
                errors.append(event)
            tell(event)

        progress, ok = Progress(hear), False
        store = Store(request.options.cache_dir, request.options.cache_size, progress.notice)
        try:
            for number in itertools.count(1):
                try:
                    made, ok = self._round(request, store, progress, control), True
                    break
                except Outdated as changed:
                    if number == _ROUNDS:
                        raise BuildError(f"{changed} keeps changing; ask again") from None
                    progress.restart(str(changed))
                    errors.clear()
        except BuildError as error:
            error.args = (_with_diagnostics(error, errors),)
            raise
        finally:
            store.settle()
            tell(progress.summary(ok=ok))
        return made

    def _round(
        self, request: Request, store: Store, progress: Progress, control: Control
    ) -> object:
        assert isinstance(request.origin, load.Origin)
        # The manifest's state is taken first, so that an edit just after it counts as a change.
        folder, name = os.path.split(request.origin.path)
        before = Snapshot(View(folder, {}))
        before.state(name)
        manifest = _manifest(request)
        module = planner.defining(
            _module(request, manifest), request.options.define, progress.notice
        )
        found = installation.find(request.options.cuda or manifest.cuda)
        snapshot = Snapshot(aliases.view_of(manifest, found), manifest.out, before.states)
        earlier = request.sources
        if isinstance(earlier, Inputs) and (changed := order.changed(earlier, snapshot)):
            raise LookupError(
                f"{changed[0]} has changed since this {module.name} was made, so more code would"
                " not belong with it; call reload(), and ask for the module again"
            )
        choices = _choices(manifest, module, snapshot, progress)
        workshop = self._workshop(found, store, request)
        wanted = order.Order(request, manifest, module, choices, snapshot, progress)
        return wanted.fill(workshop, store, control)

    def _workshop(
        self, found: installation.Installation, store: Store, request: Request
    ) -> Workshop:
        with self._lock:
            # An earlier one may still be at work for another thread.
            if not self._workshops or not self._workshops[-1].compilers.are(found):
                self._workshops.append(Workshop(found, store, request.options))
                self._cleanup.callback(self._workshops[-1].compilers.close)
            return self._workshops[-1]


def _manifest(request: Request) -> load.Manifest:
    assert isinstance(request.origin, load.Origin)
    return load.load(request.origin.path, request.options.profile, request.origin.table)


def _modules(request: Request, manifest: load.Manifest) -> dict[str, load.Module]:
    every = {module.name: module for module in manifest.modules}
    for name in request.options.module:
        if name not in every:
            raise ConfigError(f"module: there is no module `{name}`; {suggest(name, every)}")
    return {name: every[name] for name in request.options.module or every}


def _module(request: Request, manifest: load.Manifest) -> load.Module:
    modules, name = _modules(request, manifest), request.module
    if name not in modules:
        raise LookupError(f"there is no module `{name}`; {suggest(str(name), modules)}")
    return modules[name]


def _choices(
    manifest: load.Manifest, module: load.Module, snapshot: Snapshot, progress: Progress
) -> Choices:
    sources = variants.Sources(module, snapshot)
    Tally().add(module, sources, [])
    # With a snapshot of its own: this very program may be adding to that file.
    return Recorded(manifest, Snapshot(snapshot.view), progress.notice).choices(module, sources)


def _with_diagnostics(error: BuildError, errors: list[events.Diagnostic]) -> str:
    distinct = {(each.file, each.line, each.message): each for each in reversed(errors)}
    lines = [str(error)]
    for each in list(reversed(distinct.values()))[:_MAX_ERRORS]:
        lines += [f"{each.place()}{': ' * bool(each.file)}error: {each.message}", each.detail]
        lines += [f"  in {events.label(each.module or '', each.variant, each.arch)}"]
        lines += [f"  hint: {each.hint}"] if each.hint else []
    return "\n".join(filter(None, lines))
