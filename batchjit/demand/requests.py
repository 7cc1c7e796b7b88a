"""Answer a program's requests, each from the files as they are at that moment."""

import contextlib
import tempfile
import threading

import msgspec

from batchjit import events
from batchjit.demand import modules
from batchjit.demand.messages import Inputs, Request
from batchjit.errors import BuildError, ConfigError, suggest
from batchjit.loader import LoadError
from batchjit.manifest import load
from batchjit.passes import Engine, Pass
from batchjit.plan import aliases
from batchjit.run.control import Control
from batchjit.run.progress import Progress
from batchjit.snapshot import Snapshot
from batchjit.toolchain import installation
from batchjit_workers.files import digest, read_file
from batchjit_workers.protocol import View

_MAX_ERRORS = 10


class Responder:
    """Its methods may be called from many threads."""

    def __init__(self, prefix: str) -> None:
        """`prefix` starts the names of its temporary folders."""
        self._prefix = prefix
        self._lock = threading.Lock()
        self._engine = Engine(lasting=True, on_demand=True)
        # By checksum: the sources of a package, which may not be unpacked where it lies.
        self._unpacked: dict[str, tuple[load.Origin, dict[str, object]]] = {}
        self._cleanup = contextlib.ExitStack()

    def close(self) -> None:
        self._engine.close()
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
            snapshot = Snapshot(View(manifest.root, {}))
            choices = modules.choices_of(manifest, module, snapshot, Progress(tell))
            return [each.texts for each in choices.every()]
        found = installation.find(request.options.cuda or manifest.cuda)
        snapshot = Snapshot(aliases.view_of(manifest, found), manifest.out)
        assert isinstance(request.made_from, Inputs)
        return not modules.changed(request.made_from, snapshot)

    def _opened(self, request: Request) -> Request:
        """The request, with a package's manifest in place of its archive."""
        archive, checksum = request.origin, request.made_from
        if not isinstance(archive, str):
            return request
        assert isinstance(checksum, str)
        with self._lock:
            if checksum not in self._unpacked:
                from batchjit.output import sources

                data = read_file(archive)
                if data is None or digest(data) != checksum:
                    raise LoadError(
                        f"{archive} is missing, or is not the one that the package was imported"
                        " with; call its reload(), or install it again"
                    )
                folder = tempfile.TemporaryDirectory(prefix=self._prefix, ignore_cleanup_errors=True)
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
            elif isinstance(event, events.Restart):
                errors.clear()
            tell(event)

        def deliver(current: Pass) -> object:
            return modules.Delivery(request, _module(request, current.manifest), current).run()

        assert isinstance(request.origin, load.Origin)
        progress, ok = Progress(hear), False
        try:
            made = self._engine.run(
                request.origin, request.options, progress, control, deliver, keeps_images=True
            )
            ok = True
        except BuildError as error:
            error.args = (_with_diagnostics(error, errors),)
            raise
        finally:
            tell(progress.summary(ok=ok))
        return made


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
    every, name = _modules(request, manifest), request.module
    if name not in every:
        raise LookupError(f"there is no module `{name}`; {suggest(str(name), every)}")
    return every[name]


def _with_diagnostics(error: BuildError, errors: list[events.Diagnostic]) -> str:
    distinct = {(each.file, each.line, each.message): each for each in reversed(errors)}
    lines = [str(error)]
    for each in list(reversed(distinct.values()))[:_MAX_ERRORS]:
        lines += [f"{each.place()}{': ' * bool(each.file)}error: {each.message}", each.detail]
        lines += [f"  in {events.label(each.module or '', each.variant, each.arch)}"]
        lines += [f"  hint: {each.hint}"] if each.hint else []
    return "\n".join(filter(None, lines))
