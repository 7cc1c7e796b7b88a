"""Answer a program's requests, each from the files as they are at that moment."""

import msgspec

from batchjit import events
from batchjit.demand import modules
from batchjit.demand.messages import Inputs, Request
from batchjit.demand.packages import Packages
from batchjit.errors import BuildError, ConfigError, suggest
from batchjit.manifest import load
from batchjit.passes import Engine, Pass
from batchjit.plan import aliases
from batchjit.run.ahead import Ahead
from batchjit.run.control import Control
from batchjit.run.progress import Progress
from batchjit.snapshot import Snapshot
from batchjit.toolchain import installation
from batchjit_workers.protocol import View

_MAX_ERRORS = 10
# How often a package's sources are unpacked for one request.
_MOST_COPIES = 3


class Responder:
    """Its methods may be called from many threads."""

    def __init__(self, prefix: str) -> None:
        """`prefix` starts the names of its temporary folders."""
        self._ahead = Ahead(prefix)
        self._engine = Engine(lasting=True, ahead=self._ahead)
        self._packages = Packages(prefix)

    def close(self, *, patiently: bool) -> None:
        self._engine.close()
        self._ahead.close(patiently=patiently)
        self._packages.close()

    def answer(self, request: Request, tell: events.Listener, control: Control) -> object:
        if not isinstance(request.origin, str):
            return self._answer(request, tell, control)
        assert isinstance(request.made_from, str)
        for _ in range(_MOST_COPIES):
            copy = self._packages.whole_copy(request.origin, request.made_from)
            options = msgspec.structs.replace(request.options, **copy.options)
            opened = request._replace(origin=copy.origin, options=options)
            # Neither an answer nor an error counts if a file went missing meanwhile.
            try:
                value = self._answer(opened, tell, control)
            except Exception:
                if copy.is_whole():
                    raise
            else:
                if copy.is_whole():
                    return value
            control.check()
        raise BuildError(
            f"something keeps removing the package's sources from {copy.folder}; set TMPDIR to a"
            " folder that is left alone"
        )

    def _answer(self, request: Request, tell: events.Listener, control: Control) -> object:
        if request.verb == "make":
            return self._make(request, tell, control)
        manifest = _manifest(request)
        if request.verb == "modules":
            return list(_modules(request, manifest))
        if request.verb == "variants":
            module = _module(request, manifest)
            snapshot = Snapshot(View(manifest.root, {}))
            every = modules.variants_of(manifest, module, snapshot, Progress(tell))
            return [each.texts for each in every]
        found = installation.find(request.options.cuda or manifest.cuda)
        snapshot = Snapshot(aliases.view_of(manifest, found), manifest.out)
        assert isinstance(request.made_from, Inputs)
        return not modules.changed(request.made_from, snapshot)

    def _make(self, request: Request, tell: events.Listener, control: Control) -> object:
        errors: list[events.Diagnostic] = []

        def hear(event: events.Event) -> None:
            if isinstance(event, events.Diagnostic) and event.severity == "error":
                errors.append(event)
            elif isinstance(event, events.Restart):
                errors.clear()
            tell(event)

        def deliver(current: Pass) -> object:
            every = current.manifest.modules
            if not (every and every[0].is_generated):
                every = (_module(request, current.manifest),)
            return modules.Delivery(request, every, current).run()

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
    return request.origin.load(request.options.profile)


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
