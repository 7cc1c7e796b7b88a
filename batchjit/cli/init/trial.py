"""Choose each module's compiler: NVRTC if it builds the kernels that nvcc does, and else nvcc."""

import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec

from batchjit import events, options
from batchjit.cli.init import draft
from batchjit.cli.init.draft import Module
from batchjit.cli.init.includes import Files
from batchjit.errors import BuildError, ConfigError
from batchjit.manifest import load
from batchjit.output import index
from batchjit.output.unlike_nvcc import templates
from batchjit.run.control import Background
from batchjit.session import Session
from batchjit.text import counted
from batchjit.toolchain import installation

# These only let nvcc accept more, or concern the host's side of a launch.
_ONLY_FOR_NVCC = re.compile(
    r"--?(?:expt-relaxed-constexpr|(?:expt-)?extended-lambda|static-global-template-stub=\w+"
    r"|default-stream=\S+|Wno-deprecated-declarations)"
)
# Under nvcc, merely including CUB gives this kernel, which does nothing.
_UNASKED = re.compile(r"cub::[\w:]*EmptyKernel\b")
_MAY_HIDE_CODE = re.compile(rb"<<<|__CUDACC_RTC__")
# Only nvcc and its host compiler define these, so the same kernels could have other code.
_HOST_MACRO = re.compile(
    rb"\b__(?:NVCC|GNU[CG]|GNUC_MINOR|linux|unix|ELF|x86_64|amd64|aarch64)__\b|\b__GLIBC(?:XX)?__\b"
)

# By the module's place in the list: each kernel's name and symbol.
Built = dict[int, dict[str, str]]


def with_compilers(
    modules: Sequence[Module], root: Path, cuda: str | None, say: Callable[[str], None]
) -> list[Module]:
    installation.find(cuda or options.resolve({}).cuda)
    trials = _Trials(root, cuda)
    trials.check(dict(enumerate(modules)))
    say(f"trying NVRTC on {counted(len({s for each in modules for s in each.sources}), 'source')}")
    as_nvrtc = {number: _using("nvrtc", module) for number, module in enumerate(modules)}
    # Most failures show with one arch.
    brief = {n: _with(each, archs=each.settings.archs[:1]) for n, each in as_nvrtc.items()}
    built, failed = trials.build(brief)
    built, failed_later = trials.build({number: as_nvrtc[number] for number in built})
    file = [os.path.basename(module.sources[0]) for module in modules]
    reasons = {n: f"With NVRTC, {file[n]} gives: {w}" for n, w in (failed | failed_later).items()}

    by_nvcc, _ = trials.build({number: _using("nvcc", modules[number]) for number in built})
    files = Files(root)
    for number, kernels in built.items():
        module = modules[number]
        names = files.reached(module.sources, module.settings.include_dirs)
        for name in reversed(names):
            if found := _HOST_MACRO.search(files.code(name)):
                tester, macro = os.path.basename(name), found[0].decode()
                reasons[number] = f"{tester} tests {macro}, which NVRTC does not define"
        if number in by_nvcc:
            lost = [n for n in by_nvcc[number] if n not in kernels and not _UNASKED.match(n)]
            if lost:
                reasons[number] = f"With NVRTC, {file[number]} lacks the kernel {lost[0]}"
            continue
        # With no word from nvcc, the text must show that nothing is lost.
        texts = list(map(files.code, names))
        guarded = any(map(_MAY_HIDE_CODE.search, texts))
        if guarded and templates.may_lack_kernels(texts, kernels.values()):
            reasons[number] = f"{file[number]} may have kernels that only nvcc sees"

    left = {source for number in reasons for source in modules[number].sources}
    say(f"{counted(len(left), 'source')} will use nvcc")
    return [
        _using("nvcc", module)._replace(reason=reasons[n]) if n in reasons else as_nvrtc[n]
        for n, module in enumerate(modules)
    ]


def _with(module: Module, **settings: object) -> Module:
    return module._replace(settings=module.settings._replace(**settings))  # type: ignore[arg-type]


def _using(compiler: str, module: Module) -> Module:
    given = module.settings.options
    kept = (each for each in given if compiler == "nvcc" or not _ONLY_FOR_NVCC.fullmatch(each))
    return _with(module, compiler=compiler, options=tuple(kept))


class _Trials:
    """Real builds, through the cache, so that the first `batchjit build` repeats none of them."""

    def __init__(self, root: Path, cuda: str | None) -> None:
        self._root, self._cuda = root, cuda

    def _manifest(self, modules: Mapping[int, Module]) -> "tempfile._TemporaryFileWrapper[bytes]":
        numbered = [module._replace(name=f"m{number}") for number, module in modules.items()]
        text = draft.manifest('name = "trial"\n', numbered).encode()
        # Its paths start from the folder that it is in.
        file = tempfile.NamedTemporaryFile(dir=self._root, prefix=".init-", buffering=0)  # noqa: SIM115
        file.write(text)
        return file

    def check(self, modules: Mapping[int, Module]) -> None:
        with self._manifest(modules) as file:
            try:
                load.load(file.name)
            except ConfigError as error:
                problem = _without_place(error)
                raise ConfigError(f"no manifest can say what these files need: {problem}") from None

    def build(self, modules: Mapping[int, Module]) -> tuple[Built, dict[int, str]]:
        """The kernels of the modules that build, and the first error of each other one."""
        built: Built = {}
        failed: dict[int, str] = {}
        # A refused option or a missing file stops a whole build, so those each get their own.
        alike: dict[object, dict[int, Module]] = {}
        for number, module in modules.items():
            present = all((self._root / each).is_file() for each in module.sources)
            settings = module.settings._replace(include_dirs=(), defines=())
            alike.setdefault(settings if present else number, {})[number] = module
        for group in alike.values():
            while group:
                kernels, errors = self._attempt(group)
                built, failed = built | kernels, failed | errors
                group = {n: each for n, each in group.items() if n not in built and n not in failed}
        return built, failed

    def _attempt(self, modules: Mapping[int, Module]) -> tuple[Built, dict[int, str]]:
        errors: dict[int, str] = {}

        def listen(event: events.Event) -> None:
            if isinstance(event, events.Diagnostic) and event.severity == "error" and event.module:
                place = f"{os.path.basename(event.file)}:{event.line}: " if event.file else ""
                message = place + re.split(r"\n|\. ", event.message)[0]
                errors.setdefault(int(event.module[1:]), message)

        with self._manifest(modules) as file, tempfile.TemporaryDirectory(prefix="init-") as out:
            given = options.resolve({"out": out, "keep_going": True, "cuda": self._cuda})
            chosen = msgspec.structs.replace(given, arch=None, profile=None, remote_cache=None)
            try:
                with Session(file.name, chosen, listen) as session:
                    Background(session.build).result()
            except ConfigError as error:
                return {}, dict.fromkeys(modules, _without_place(error).partition("; ")[0])
            except BuildError:
                if not errors:
                    raise
                return {}, errors
            assert session.index
            return _kernels(session.index), {}


def _kernels(built: index.Index) -> Built:
    return {int(entry.name[1:]): entry.kernels for entry in built.modules}


def _without_place(error: ConfigError) -> str:
    """The trial's manifest is gone by the time that anyone reads this."""
    return re.sub(r"^.*?\.init-\w+(?::\d+)*: (?:(?:modules\.m\d+|defaults)\.?)?", "", str(error))
