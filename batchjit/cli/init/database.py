"""Read the nvcc commands of a compilation database. They are text here, and never run.

The format: https://clang.llvm.org/docs/JSONCompilationDatabase.html
"""

import itertools
import os
import re
import shlex
from collections.abc import Callable, Iterator

import msgspec

from batchjit.cli.init import command, paths
from batchjit.cli.init.draft import Module
from batchjit.errors import ConfigError
from batchjit.plan import dialect
from batchjit.text import counted, shown
from batchjit.toolchain import installation
from batchjit_workers.files import clean_text, read_file

_MAX_RESPONSE_FILES = 64
_NVCC = re.compile(r"(?:.*/)?nvcc(?:-[\d.]+)?")
_END_OF_COMMAND = re.compile(r"&&|\|\|?|;|\d?[<>].*")
_OPTIONS_FILES = re.compile(r"(?:--options-file|-optf)(?:=(.+))?")
# One command may compile and link several files.
_INPUT = re.compile(r"[^-=][^=]*\.(?:cu|c|cc|cpp|cxx|o|a|so)")
_TAKES_A_FILE = re.compile(r"-[oDI]|-M[FTQ]|-include|-isystem|-X\w+|--pre-include|--output-file")
# Where CMake and Meson put a target's objects.
_TARGET = re.compile(r"CMakeFiles/([^/]+)\.dir/|(?:^|/)(?:lib)?([^/.]+)[^/]*\.p/")
_HOW_TO_GET_ONE = (
    "CMake writes one with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON, Meson always does,"
    " and `ninja -t compdb` prints one"
)


class _Entry(msgspec.Struct):
    directory: str
    file: str
    arguments: list[str] | None = None
    command: str | None = None
    output: str = ""


def read(given: str, root: str, say: Callable[[str], None]) -> tuple[list[Module], str | None]:
    """A module for each CUDA entry, named after its target; and the `cuda` that they need."""
    path = os.path.join(given, "compile_commands.json") if os.path.isdir(given) else given
    modules: dict[Module, None] = {}
    left_out: dict[str, None] = {}
    foreign, compilers = [], set()
    for entry in _entries(path):
        directory = os.path.join(os.path.dirname(os.path.abspath(path)), entry.directory)
        try:
            found = _nvcc_command(entry, directory)
        except ValueError as error:
            raise ConfigError(f"{shown(path)}: the entry for {entry.file}: {error}") from None
        if not found:
            foreign += [entry.file] * entry.file.endswith(".cu")
            continue
        compiler, arguments, working = found
        source = os.path.join(directory, entry.file)
        flags = [
            word
            for before, word in itertools.pairwise(["", *arguments])
            if _TAKES_A_FILE.fullmatch(before)
            or not (_INPUT.fullmatch(word) or _is_a_source(word, source, working))
        ]
        if entry.file.endswith(".cu") or re.search(r" --?x[= ]cu ", " ".join(["", *flags, ""])):
            output = entry.output or dict(itertools.pairwise(flags)).get("-o", "")
            target = _TARGET.search(output)
            name = (target[1] or target[2]) if target else ""
            settings = command.settings_of(flags, working, root, left_out)
            modules[Module(name, (paths.from_root(source, root),), settings)] = None
            compilers.add(compiler)

    if not modules:
        seen = f", though another compiler builds {foreign[0]}" if foreign else ""
        raise ConfigError(
            f"{shown(path)}: no entry compiles CUDA with nvcc{seen}; configure that build with"
            " CUDA turned on and nvcc as its compiler, or run `batchjit init` without --from"
        )
    names = dict.fromkeys(module.sources[0] for module in modules)
    missing = [name for name in names if not os.path.isfile(os.path.join(root, name))]
    if len(missing) == len(names):
        raise ConfigError(
            f"{shown(path)}: none of its sources exists, such as {missing[0]}; configure that"
            " build again on this machine"
        )
    if missing:
        say(f"warning: listed, but still to be generated or restored: {' '.join(missing)}")
    if foreign:
        files = counted(len(foreign), "file")
        say(f"warning: leaving out {files} that nvcc does not compile: {' '.join(foreign)}")
    if left_out:
        say(f"leaving out flags that device code does not need: {' '.join(left_out)}")
    return _linked(list(modules), say), _cuda(compilers, say)


def _linked(modules: list[Module], say: Callable[[str], None]) -> list[Module]:
    """Link the relocatable sources, if it is plain that they belong together."""
    parts = [each for each in modules if command.RELOCATABLE in each.settings.options]
    if not parts:
        return modules
    if len({(each.name, each.settings) for each in parts}) > 1:
        say(
            f"warning: the sources with {command.RELOCATABLE} differ in their targets or flags, so"
            " they stay unlinked; to load them, give those that belong together one module"
            " without that option"
        )
        return modules
    settings = parts[0].settings
    options = tuple(each for each in settings.options if each != command.RELOCATABLE)
    sources = tuple(each.sources[0] for each in parts)
    whole = Module(parts[0].name, sources, settings._replace(options=options))
    return [whole, *(each for each in modules if each not in parts)]


def _entries(path: str) -> list[_Entry]:
    data = read_file(path)
    if data is None:
        raise ConfigError(f"--from: {shown(path)} cannot be read; {_HOW_TO_GET_ONE}")
    try:
        # A byte that is not UTF-8, in some other language's entry, must not stop us.
        return msgspec.json.decode(clean_text(data).decode(errors="replace"), type=list[_Entry])
    except (msgspec.DecodeError, RecursionError) as error:
        problem = f"not a compilation database ({error})"
        raise ConfigError(f"{shown(path)}: {problem}; {_HOW_TO_GET_ONE}") from None


def _nvcc_command(entry: _Entry, directory: str) -> tuple[str, list[str], str] | None:
    """nvcc, its arguments, and the folder that it runs in."""
    if entry.arguments is None and entry.command is None:
        raise ValueError("it has neither `command` nor `arguments`; write the database again")
    if entry.arguments is None and "nvcc" not in (entry.command or ""):
        return None
    words = entry.arguments or _split(entry.command or "", "its command")
    # Before it may stand ccache, variables, or a `cd`.
    for place, word in enumerate(words):
        if word.startswith("-") and words[place - 1] not in ("env", "-E") and word != "-E":
            break
        if place and words[place - 1] == "cd":
            directory = os.path.join(directory, word)
        elif _NVCC.fullmatch(word) and "=" not in word.partition("/")[0]:
            rest = words[place + 1 :]
            if not entry.arguments:
                rest = list(itertools.takewhile(lambda w: not _END_OF_COMMAND.fullmatch(w), rest))
            variables = dict(each.partition("=")[::2] for each in words[:place])
            first, last = (
                _split(variables.get(name, ""), name)
                for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
            )
            return word, list(_with_response_files([*first, *rest, *last], directory)), directory
    return None


def _split(text: str, what: str, split: Callable[[str], list[str]] = shlex.split) -> list[str]:
    try:
        return split(text)
    except ValueError as error:
        raise ValueError(f"{what} cannot be read: {str(error).lower()}; correct it") from None


def _with_response_files(words: list[str], directory: str) -> Iterator[str]:
    waiting, opened, last = words[::-1], 0, ""
    while waiting:
        word = waiting.pop()
        found = _OPTIONS_FILES.fullmatch(word)
        if last in ("-Xptxas", "--ptxas-options") or not (found or word.startswith("@")):
            yield (last := word)
            continue
        names = (found[1] or "".join(waiting[-1:])).split(",") if found else [word[1:]]
        if found and not found[1]:
            del waiting[-1:]
        for name in reversed(names):
            path = os.path.join(directory, name)
            if (data := read_file(path)) is None:
                fix = "configure that build again, or with ninja use `ninja -t compdb -x`"
                raise ValueError(f"its response file {shown(path)} cannot be read; {fix}")
            if (opened := opened + 1) > _MAX_RESPONSE_FILES:
                fix = f"see whether {shown(path)} names itself"
                raise ValueError(f"it reads over {_MAX_RESPONSE_FILES} response files; {fix}")
            text = clean_text(data).decode(errors="replace")
            waiting += _split(text, shown(path), dialect.in_a_file if found else shlex.split)[::-1]


def _is_a_source(word: str, source: str, directory: str) -> bool:
    if word.startswith("-") or os.path.basename(word) != os.path.basename(source):
        return word in ("", "--")
    return os.path.realpath(os.path.join(directory, word)) == os.path.realpath(source)


def _cuda(compilers: set[str], say: Callable[[str], None]) -> str | None:
    """12 if the commands are for that toolkit, whose archs and headers 13 may lack."""
    tops = (os.path.dirname(os.path.dirname(os.path.realpath(each))) for each in compilers)
    texts = (read_file(f"{top}/include/cuda_runtime_api.h") or b"" for top in tops)
    if not any(re.search(rb"#define CUDART_VERSION\s+12\d\d\d", text) for text in texts):
        return None
    try:
        installation.find("12")
    except ConfigError as error:
        say(f"warning: these commands are for CUDA 12, but `cuda = 12` would not work: {error}")
        return None
    return "12"
