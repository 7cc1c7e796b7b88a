"""Choose each module's compiler: NVRTC where it is shown to give nvcc's machine code."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from batchjit.cli.init import same_code
from batchjit.cli.init.draft import Module
from batchjit.cli.init.includes import Files
from batchjit.cli.init.notes import Notes
from batchjit.cli.init.toolkit import Toolkit, hidden_by
from batchjit.cli.init.trial import Trials
from batchjit.output.unlike_nvcc import templates
from batchjit.plan import dialect
from batchjit.text import counted

# These only let nvcc accept more, or concern the host's side of a launch.
_ONLY_FOR_NVCC = re.compile(
    r"--?(?:expt-relaxed-constexpr|(?:expt-)?extended-lambda|static-global-template-stub=\w+"
    r"|default-stream=\S+|Wno-deprecated-declarations)"
)
_MAY_HIDE_CODE = re.compile(rb"<<<|__CUDACC_RTC__")
# Only nvcc and its host compiler define these, so the same kernels could have other code.
_HOST_MACRO = re.compile(
    rb"\b__(?:NVCC|GNU[CG]|GNUC_MINOR|linux|unix|ELF|x86_64|amd64|aarch64|GLIBC|GLIBCXX|OPTIMIZE"
    rb"|CUDACC_RELAXED_CONSTEXPR|CUDACC_EXTENDED_LAMBDA)__\b"
)
_UNCHECKED = "warning: NVRTC is chosen unchecked, and its code may differ from nvcc's"


def with_compilers(
    modules: Sequence[Module],
    root: Path,
    toolkit: Toolkit,
    say: Callable[[str], None],
    *,
    written_for_nvcc: bool,
) -> list[Module]:
    """Unless they are `written_for_nvcc`, the sources may be such that only NVRTC builds them."""
    trials, files, notes = Trials(root, toolkit.wanted), Files(root), Notes()
    trials.check(dict(enumerate(modules)))
    say(f"trying NVRTC on {counted(len({s for each in modules for s in each.sources}), 'source')}")
    file = [os.path.basename(module.sources[0]) for module in modules]
    no_nvcc = [toolkit.problem_with_nvcc(each.settings.options, str(root)) for each in modules]
    reasons: dict[int, str] = {}

    def attempt(some: Mapping[int, Module]) -> dict[int, same_code.Built]:
        built, failed = trials.build({n: _for_nvrtc(each) for n, each in some.items()})
        reasons.update({n: f"With NVRTC, {file[n]} gives: {why}" for n, why in failed.items()})
        references, failed = trials.build({n: _for_nvcc(some[n]) for n in built if not no_nvcc[n]})
        for n, reference in references.items():
            if difference := same_code.difference(built[n], reference):
                reasons[n] = f"With NVRTC, {file[n]} {difference}"
        for n, why in failed.items():
            no_nvcc[n] = f"nvcc fails with: {why}"
            if written_for_nvcc:
                reasons[n] = f"With nvcc, {file[n]} gives: {why}"
                notes.add("warning: these do not build with nvcc yet", f"{file[n]}: {why}")
        return {n: each for n, each in built.items() if n not in reasons}

    # Most failures and differences show with one arch.
    passed = attempt({n: _as_cubins(each, most=1) for n, each in enumerate(modules)})
    passed |= attempt({n: _as_cubins(modules[n]) for n in passed if modules[n].settings.archs[1:]})
    for n, built in passed.items():
        module, kernels = modules[n], built.entry.kernels
        unchecked = no_nvcc[n] or _nothing_to_compare(module, kernels)
        if n in reasons or not unchecked:
            continue
        symbols = list(kernels.values()) if no_nvcc[n] else None
        if doubt := _doubt(module, symbols, root, files, toolkit):
            reasons[n] = doubt
        else:
            notes.add(f"{_UNCHECKED}, since {unchecked}", module.sources[0])

    for n, module in enumerate(modules):
        if n not in reasons:
            kept = _for_nvrtc(module).settings.options
            dropped = (each for each in module.settings.options if each not in kept)
            notes.add("the modules for NVRTC do without", *dropped)
    notes.tell(say)
    say(f"{counted(len({s for n in reasons for s in modules[n].sources}), 'source')} will use nvcc")
    return [
        _for_nvcc(module)._replace(reason=reasons[n]) if n in reasons else _for_nvrtc(module)
        for n, module in enumerate(modules)
    ]


def _nothing_to_compare(module: Module, kernels: Mapping[str, str]) -> str | None:
    if not kernels:
        return "no kernel is instantiated"
    unbuilt = (each for each in module.templates if f"{each}<" not in " ".join(kernels))
    return "a template is not instantiated" if any(unbuilt) else None


def _doubt(
    module: Module, symbols: list[str] | None, root: Path, files: Files, toolkit: Toolkit
) -> str | None:
    """What the text shows against NVRTC. `symbols` are its kernels, if nvcc's are not known."""
    names = files.reached(module.sources, module.settings.include_dirs)
    texts = list(map(files.code, names))
    guarded = any(map(_MAY_HIDE_CODE.search, texts))
    if guarded and symbols is not None and templates.may_lack_kernels(texts, symbols):
        return f"{os.path.basename(names[0])} may have kernels that only nvcc sees"
    for name, text in zip(names, texts, strict=True):
        if found := _HOST_MACRO.search(text):
            return (
                f"{os.path.basename(name)} tests {found[0].decode()}, which NVRTC does not define"
            )
    for option in module.settings.options:
        flag, _, folder = option.partition("=")
        if flag == "-isystem" and (header := hidden_by(str(root / folder), toolkit.folders())):
            return f"With NVRTC, {folder} would hide the toolkit's {header}"
    return None


def _with(module: Module, **settings: object) -> Module:
    return module._replace(settings=module.settings._replace(**settings))  # type: ignore[arg-type]


def _for_nvcc(module: Module) -> Module:
    return _with(module, compiler="nvcc")


def _for_nvrtc(module: Module) -> Module:
    acting = dialect.sort(module.settings.options)[0]
    kept = (each for each in acting if not _ONLY_FOR_NVCC.fullmatch(each))
    return _with(module, compiler="nvrtc", options=tuple(kept))


def _as_cubins(module: Module, most: int | None = None) -> Module:
    """PTX is compared by the machine code that it gives."""
    archs = dict.fromkeys(each.replace("compute_", "sm_") for each in module.settings.archs)
    return _with(module, archs=tuple(archs)[:most])
