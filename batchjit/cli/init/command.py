"""Turn one nvcc command into the settings of an nvcc module that means the same.

A flag stays as it is, unless a key of the manifest says the same or a build cannot take it. Even
the host's flags stay, since they define macros: -O3 gives `__OPTIMIZE__`. Each flag that is left
out is named.
"""

import os
import re

from batchjit.cli.init import paths, search_path, targets
from batchjit.cli.init.draft import NVCC_DIALECT, Settings
from batchjit.cli.init.entry import Command
from batchjit.cli.init.notes import Notes
from batchjit.cli.init.toolkit import Toolkit
from batchjit.plan import dialect, nvcc_options, tuning

RELOCATABLE = "-rdc=true"

# The options that a key stands for. The last for each key holds, and its group is the value.
_KEYS = {
    "std": r"--?std=((?:c|gnu)\+\+\d\d)",
    "compress": r"(?:-Xfatbin=)?--?(?:compress-mode=(\w+)|(no)-compress|compress=(false))",
    "host": r"(?:-ccbin|--compiler-bindir)=(.+)",
    "full": r"(-G|--device-debug)",
    "lines": r"--?(lineinfo|generate-line-info)",
    "lto": r"--?(d?lto|dlink-time-opt)",
    "rdc": r"--?(dc|device-c|dw|device-w)|(?:-rdc|--relocatable-device-code)=(true|false)",
}
_COMPRESS = {"default": None, "no": "none", "false": "none"}
# Every command has some of these, so they go without a word.
_OWN_FILES = re.compile(
    r"-c|--compile|--?x=cu|-o(?:=.*)?|--output-file=.*|-MM?D|-MP|-M[FTQ].*|--\S*dependenc.*"
)
# batchjit sees to these itself, or they concern the host's linker or the packing.
_NOT_NEEDED = re.compile(
    r"(?:--?frandom-seed|-X(?:linker|archive|fatbin)|--(?:linker|archive)-options|--?cudart"
    r"|--library(?:-path)?)=.*|-Xptxas=(?:-v|--verbose)|--resource-usage|-res-usage|--?shared"
    r"|-l(?!dir|ibdevice)\S+|-L.+"
)
# These may well change device code, but no manifest can say what they do.
_BEYOND_A_MANIFEST = re.compile(r"(?:-Xnvlink|--nvlink-options)=.*|--?(?:optix-ir|tile\S*)")
_HOSTS_PATH = re.compile(r"(-(?:iquote|idirafter|imacros|isysroot)=?|--sysroot=|-Wp,-I)([^,]+)")
_FILE_FOR_PTXAS = re.compile(r"(-Xptxas=(?:--options-file|-optf)=)(.+)")
_WARNINGS_FAIL = re.compile(r"(?:-Xcompiler=)?--?Werror")

_IDLE = "leaving out flags that have no bearing on device code"
_REFUSED = "warning: leaving out flags that a build cannot take, though they may change device code"
_HOST = "warning: leaving out -ccbin, so the usual gcc takes its place"


def settings_of(command: Command, root: str, toolkit: Toolkit, notes: Notes) -> Settings:
    # nvcc puts what is in an -Xcompiler before its own, so these are by kind and by `for_host`.
    lists: dict[tuple[str, bool], list[str]] = {}
    macros: dict[bool, dict[str, str | None]] = {True: {}, False: {}}
    keys: dict[str, str] = {}
    others: list[tuple[str, bool]] = []
    for option, for_host in nvcc_options.unpacked(command.options):
        kind, values = nvcc_options.listed(option, "/", split=not for_host)
        if kind in ("-D", "-U"):
            macros[for_host] |= {_name(each): each if kind == "-D" else None for each in values}
        elif kind:
            lists.setdefault((kind, for_host), []).extend(values)
        elif not for_host and (key := _key(option)):
            keys |= key
        elif for_host or not targets.OPTION.fullmatch(option):
            others.append((option, for_host))
    # By name: the last definition, or None where the macro is undefined.
    defined = macros[True] | macros[False]

    def absolute(path: str) -> str:
        return os.path.join(command.directory, path)

    def folders(kind: str) -> list[str]:
        return [absolute(e) for for_host in (True, False) for e in lists.get((kind, for_host), ())]

    def included(name: str) -> str:
        # One that is not in the command's folder is found on the include path. A build looks in
        # the manifest's folder first, and must not find another file there.
        places = [command.directory]
        if os.path.isfile(os.path.join(root, name)):
            places += [*folders("-I"), *folders("-isystem=")]
        found = next(filter(os.path.isfile, (os.path.join(each, name) for each in places)), None)
        return paths.from_root(found, root) if found else name

    std = _dialect(keys.get("std", NVCC_DIALECT), others)
    flags = _kept(others, command.directory, root, notes)
    strict = any(map(_WARNINGS_FAIL.match, flags))
    searched = search_path.divided(
        folders("-I"), folders("-isystem="), root, toolkit, notes, warnings_fail=strict
    )
    is_relocatable = keys.get("rdc") in ("dc", "device-c", "true")
    hosts_headers = (f"-include={included(each)}" for each in lists.get(("-include=", True), ()))
    options = [
        *(f"-U{name}" for name, definition in defined.items() if definition is None),
        *(f"--pre-include={_item(included(e))}" for e in lists.get(("-include=", False), ())),
        *map(dialect.to_the_host_compiler, hosts_headers),
        *(f"-isystem={_item(each)}" for each in searched.system),
        *_host(keys.get("host"), command.directory, root, toolkit, notes),
        *tuning.net(flags),
        *[RELOCATABLE] * is_relocatable,
    ]
    archs = targets.archs_of(command.options, notes)
    compress = keys.get("compress", "default")
    return Settings(
        compiler="nvcc",
        archs=tuple(dict.fromkeys(each.replace("lto_", "sm_") for each in archs)),
        std=std,
        debug="full" if "full" in keys else "lines" if "lines" in keys else "off",
        lto="lto" in keys or any(each.startswith("lto_") for each in archs),
        compress=_COMPRESS.get(compress, compress),
        include_dirs=searched.include_dirs,
        defines=tuple(filter(None, defined.values())),
        options=tuple(options),
    )


def _name(definition: str) -> str:
    return re.split(r"[=(]", definition)[0]


def _item(path: str) -> str:
    return path.replace(",", "\\,")


def _key(option: str) -> dict[str, str]:
    found = ((key, re.fullmatch(pattern, option)) for key, pattern in _KEYS.items())
    return {key: next(filter(None, match.groups())) for key, match in found if match}


def _dialect(own: str, others: list[tuple[str, bool]]) -> str:
    """The host's -std has the last word on the dialect, but nvcc keeps its own standard.

    So where the two standards agree, `std` says it all, and the host's is taken out of `others`.
    """
    hosts = [each for each in others if each[1] and re.match(r"--?std=|-ansi", each[0])]
    last = _key(hosts[-1][0]).get("std", "") if hosts else ""
    if last[-2:] != own[-2:]:
        return own
    others[:] = [each for each in others if each not in hosts]
    return last


def _kept(others: list[tuple[str, bool]], directory: str, root: str, notes: Notes) -> list[str]:
    def moved(found: re.Match[str]) -> str:
        return found[1] + paths.from_root(os.path.join(directory, found[2]), root)

    kept = []
    for flag, for_host in others:
        # nvcc has none of these itself, so it was told to hand them on.
        if with_a_path := _HOSTS_PATH.fullmatch(flag):
            flag, for_host = moved(with_a_path), True
        option = dialect.to_the_host_compiler(flag) if for_host else flag
        if _OWN_FILES.fullmatch(flag):
            continue
        if nvcc_options.hides_reads(option) or _BEYOND_A_MANIFEST.fullmatch(option):
            notes.add(_REFUSED, flag)
        elif nvcc_options.is_about_outputs(option) or _NOT_NEEDED.fullmatch(option):
            notes.add(_IDLE, flag)
        else:
            kept.append(_FILE_FOR_PTXAS.sub(moved, option))
    return kept


def _host(
    named: str | None, directory: str, root: str, toolkit: Toolkit, notes: Notes
) -> list[str]:
    if not named:
        return []
    written = named
    if "/" in named or os.path.isdir(os.path.join(directory, named)):
        named = os.path.join(directory, named)
        written = paths.from_root(named, root)
        # A name alone would be looked for on PATH.
        written = written if "/" in written else f"./{written}"
    if problem := toolkit.problem_with_host(named):
        notes.add(_HOST, problem)
        return []
    return [f"-ccbin={written}"]
