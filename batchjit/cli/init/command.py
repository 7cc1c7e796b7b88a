"""Turn the arguments of one nvcc command into settings."""

import os
import re
from collections.abc import Iterable, Iterator

from batchjit.cli.init import paths
from batchjit.cli.init.draft import Settings
from batchjit.manifest import words
from batchjit.plan import dialect, nvcc_options, tuning

RELOCATABLE = "-rdc=true"

_ARCH = re.compile(r"(-arch|--gpu-architecture|-code|--gpu-code|-gencode|--generate-code)=(.+)")
_STD = re.compile(r"--?std=(?:c|gnu)\+\+(\d\d)")
_SWITCHES = {
    "full": r"-G|--device-debug",
    "lines": r"-lineinfo|--generate-line-info",
    "lto": r"-dlto|--dlink-time-opt|-lto",
    "rdc": r"-dc|--device-c|(?:-rdc|--relocatable-device-code)=true",
    "no rdc": r"-dw|--device-w|(?:-rdc|--relocatable-device-code)=false",
}
# batchjit sees to these itself, or they concern the host's linker.
_NOT_NEEDED = re.compile(
    r"(?:-ccbin|--compiler-bindir|--?frandom-seed|-MQ|-Xnvlink|-Xarchive|--library(?:-path)?)=.*"
    r"|-Xptxas=(?:-v|--verbose)|--resource-usage|-res-usage|-l\w+"
)
# CMake has nvcc hand these to the host compiler. The exceptions are nvcc's own.
_FORWARDED = re.compile(
    r"-f(?!tz|mad|atbin|template-|device-|orward-|random-).+|-m(?!64|axrreg).+|-pthread|-pedantic"
    r"|-i(?:quote|dirafter|macros).+"
    r"|-pipe|-O[gs]|-g(?:\d|gdb\d?)|-W(?!error=(?:all-|cross-|reorder|default-|missing-l|ext-l|dep)"
    r"|reorder|default-stream|missing-launch|ext-lambda|no-deprecated-(?:gpu|decl)).+"
)
_WITH_A_PATH = re.compile(r"(-(?:iquote|idirafter|imacros|isysroot)=?|--sysroot=)(.+)")
_FILE_FOR_PTXAS = re.compile(r"(-Xptxas=(?:--options-file|-optf)=)(.+)")
_WARNINGS_FAIL = re.compile(r"--?Werror=")


def settings_of(
    arguments: Iterable[str], directory: str, root: str, left_out: dict[str, None]
) -> Settings:
    """`arguments` lacks the compiler and the source. The host's flags are added to `left_out`."""
    lists: dict[str, list[str]] = {"-I": [], "-isystem=": [], "-include=": []}
    # By name: the last definition, or None where the macro is undefined.
    hosts_macros: dict[str, str | None] = {}
    own_macros: dict[str, str | None] = {}
    for_host_first: list[str] = []
    targets: list[tuple[str, str]] = []
    on: set[str] = set()
    std, options = Settings().std, []

    def moved(path: str) -> str:
        return paths.from_root(os.path.join(directory, path), root)

    def included(name: str) -> str:
        # One that is not in the command's folder is found on the include path.
        return moved(name) if os.path.isfile(os.path.join(directory, name)) else name

    for option, for_host in nvcc_options.unpacked(words.joined(arguments)):
        kind, values = nvcc_options.listed(option, "/", split=not for_host)
        switch = next((k for k, each in _SWITCHES.items() if re.fullmatch(each, option)), None)
        if kind in ("-D", "-U"):
            macros = hosts_macros if for_host else own_macros
            macros |= {_name(each): each if kind == "-D" else None for each in values}
        elif kind == "-include=" and for_host:
            options.append(dialect.to_the_host_compiler(kind + included(values[0])))
        elif kind:
            (for_host_first if for_host and kind == "-I" else lists[kind]).extend(values)
        elif found := _STD.fullmatch(option):
            std = f"c++{found[1]}"
        elif for_host or _FORWARDED.fullmatch(option):
            found = _WITH_A_PATH.fullmatch(option)
            flag = found[1] + moved(found[2]) if found else option
            options.append(dialect.to_the_host_compiler(flag))
        elif found := _ARCH.fullmatch(option):
            targets.append((found[1], found[2]))
        elif switch:
            on = on - {"rdc"} if switch == "no rdc" else on | {switch}
        else:
            options.append(option)
    # nvcc puts its own after the host's.
    macros = hosts_macros | own_macros

    searched = (*for_host_first, *lists["-I"], *lists["-isystem="])
    # GCC ignores an -I that names one of the -isystem folders.
    own = [each for each in searched if each not in lists["-isystem="]]
    folders = [os.path.join(directory, each) for each in (*own, *lists["-isystem="])]
    folders = [each for each in folders if not paths.is_always_searched(each)]

    kept = [f"-U{name}" for name, definition in macros.items() if definition is None]
    kept += [f"--pre-include={included(name)}" for name in lists["-include="]]
    for option in options:
        if nvcc_options.is_about_outputs(option):
            continue
        # In `include_dirs`, a system header's warnings are no longer silent.
        would_fail = len(folders) > len(own) and _WARNINGS_FAIL.match(option)
        if would_fail or _NOT_NEEDED.fullmatch(option) or not dialect.sort([option])[0]:
            left_out[option.removeprefix("-Xcompiler=")] = None
        else:
            kept.append(_FILE_FOR_PTXAS.sub(lambda m: m[1] + moved(m[2]), option))

    archs = list(dict.fromkeys(_archs(targets)))
    return Settings(
        compiler="nvcc",
        archs=tuple(dict.fromkeys(a.replace("lto_", "sm_") for a in archs)) or Settings().archs,
        std=std,
        debug="full" if "full" in on else "lines" if "lines" in on else "off",
        lto="lto" in on or any(each.startswith("lto_") for each in archs),
        include_dirs=tuple(dict.fromkeys(paths.include_dir(each, root) for each in folders)),
        defines=tuple(filter(None, macros.values())),
        options=(*tuning.net(kept), *[RELOCATABLE] * ("rdc" in on)),
    )


def _name(definition: str) -> str:
    return re.split(r"[=(]", definition)[0]


def _archs(targets: list[tuple[str, str]]) -> Iterator[str]:
    has_code = any(flag in ("-code", "--gpu-code") for flag, _ in targets)
    alone = [value for flag, value in targets if flag in ("-arch", "--gpu-architecture")]
    for flag, value in targets:
        if flag not in ("-arch", "--gpu-architecture"):
            code = re.sub(r"arch=\w+", "", value)
            # Code for a family stays that, even if `code` does not say so.
            if re.search(r"arch=compute_\d+f", value):
                code = re.sub(r"\bsm_\d+\b", r"\g<0>f", code)
            yield from re.findall(r"(?:sm|compute|lto)_\w+", code)
    if alone and not has_code:
        # The last one holds, and a real arch brings its PTX along.
        yield from (alone[-1], alone[-1].replace("sm_", "compute_"))
        if special := re.fullmatch(r"sm_(\d+)[af]", alone[-1]):
            yield f"compute_{special[1]}"
