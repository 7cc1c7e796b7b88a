"""Read the nvcc commands of a compilation database. They are text here, and never run.

The format: https://clang.llvm.org/docs/JSONCompilationDatabase.html
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from batchjit.cli.init import command, paths, toolkit
from batchjit.cli.init.draft import Module
from batchjit.cli.init.entry import Command, Entry, command_of
from batchjit.cli.init.includes import Files
from batchjit.cli.init.notes import Notes
from batchjit.cli.init.toolkit import Toolkit
from batchjit.errors import ConfigError
from batchjit.text import counted, shown
from batchjit_workers.files import clean_text, read_file

# Where CMake and Meson put a target's objects.
_TARGET = re.compile(r"CMakeFiles/([^/]+)\.dir/|(?:^|/)(?:lib)?([^/.]+)[^/]*\.p/")
# CMake defines this where one build folder has several configurations.
_CONFIGURATION = re.compile(r"-DCMAKE_INTDIR=\W*([\w.+-]+)\W*")
# Any other comes between the last two.
_PREFERRED = {"release": 0, "relwithdebinfo": 1, "minsizerel": 2, "debug": 4}
_HOW_TO_GET_ONE = (
    "CMake writes one with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON, Meson always does,"
    " and `ninja -t compdb` prints one"
)


class _Compile(NamedTuple):
    target: str
    source: str
    command: Command

    @property
    def configuration(self) -> str | None:
        found = filter(None, map(_CONFIGURATION.fullmatch, self.command.options))
        return next((each[1] for each in found), None)


def read(given: str, root: str, say: Callable[[str], None]) -> tuple[list[Module], Toolkit]:
    """A module for each CUDA entry, named after its target; and the toolkit to build them with."""
    path = os.path.join(given, "compile_commands.json") if os.path.isdir(given) else given
    notes = Notes()
    compiles = _of_one_configuration(_compiles(path, root, notes), notes)
    names = dict.fromkeys(each.source for each in compiles)
    missing = [name for name in names if not os.path.isfile(os.path.join(root, name))]
    if len(missing) == len(names):
        raise ConfigError(
            f"{shown(path)}: none of its sources exists, such as {missing[0]}; configure that"
            " build again on this machine"
        )
    notes.add("warning: listed, but still to be generated or restored", *missing)

    chosen = toolkit.nearest_to([each.command.nvcc for each in compiles], notes)
    modules = dict.fromkeys(
        Module(each.target, (each.source,), command.settings_of(each.command, root, chosen, notes))
        for each in compiles
    )
    ordered = _debug_builds_last(list(modules), notes)
    _note_the_list_of_archs(ordered, root, notes)
    notes.tell(say)
    return _linked(ordered, say), chosen


def _compiles(path: str, root: str, notes: Notes) -> list[_Compile]:
    compiles, foreign = [], []
    for entry in _entries(path):
        directory = os.path.join(os.path.dirname(os.path.abspath(path)), entry.directory)
        try:
            found = command_of(entry, directory, notes)
        except ValueError as error:
            raise ConfigError(f"{shown(path)}: the entry for {entry.file}: {error}") from None
        if not found:
            foreign += [entry.file] * entry.file.endswith(".cu")
            continue
        outputs = (each.removeprefix("-o=") for each in found.options if each.startswith("-o="))
        target = _TARGET.search(entry.output or next(outputs, ""))
        source = paths.from_root(os.path.join(directory, entry.file), root)
        compiles.append(_Compile((target[1] or target[2]) if target else "", source, found))
    if not compiles:
        seen = f", though another compiler builds {foreign[0]}" if foreign else ""
        raise ConfigError(
            f"{shown(path)}: no entry compiles CUDA with nvcc{seen}; configure that build with"
            " CUDA turned on and nvcc as its compiler, or run `batchjit init` without --from"
        )
    others = (paths.from_root(path, root) for e in compiles for path in e.command.other_sources)
    unlisted = sorted(set(others) - {each.source for each in compiles})
    notes.add("warning: leaving out the sources that have no entry of their own", *unlisted)
    files = counted(len(set(foreign)), "file")
    notes.add(f"warning: leaving out {files} that nvcc does not compile", *foreign)
    return compiles


def _of_one_configuration(compiles: list[_Compile], notes: Notes) -> list[_Compile]:
    names = dict.fromkeys(filter(None, (each.configuration for each in compiles)))
    if not names:
        return compiles
    best, *others = sorted(names, key=lambda name: _PREFERRED.get(name.lower(), 3))
    notes.add(f"taking the configuration {best}, and leaving out", *others)
    kept = [each for each in compiles if each.configuration in (best, None)]
    sources = {each.source for each in kept}
    lost = (each.source for each in compiles if each.source not in sources)
    notes.add(f"warning: leaving out the sources that {best} does not have", *lost)
    return kept


def _debug_builds_last(modules: list[Module], notes: Notes) -> list[Module]:
    """Of a source's modules, the first gets the plain name, which is the one that programs load."""
    uses = Counter(each.sources for each in modules)
    kind = "warning: compiled more than once, and so in several modules, with a debug one last"
    notes.add(kind, *(sources[0] for sources, count in uses.items() if count > 1))

    def debugging(module: Module) -> tuple[bool, bool]:
        settings, is_repeated = module.settings, uses[module.sources] > 1
        asserts = not any(re.match(r"NDEBUG\b", each) for each in settings.defines)
        return is_repeated and settings.debug == "full", is_repeated and asserts

    return sorted(modules, key=debugging)


def _note_the_list_of_archs(modules: list[Module], root: str, notes: Notes) -> None:
    kind = "warning: each arch is compiled alone, so __CUDA_ARCH_LIST__ has only that one in"
    files = Files(Path(root))
    for module in modules:
        numbers = {each.rpartition("_")[2] for each in module.settings.archs}
        if len(numbers) > 1 or numbers & {"all", "all-major"}:
            names = files.reached(module.sources, module.settings.include_dirs)
            notes.add(kind, *(each for each in names if b"__CUDA_ARCH_LIST__" in files.code(each)))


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
    if not sources[1:] and not settings.lto:
        say(
            f"warning: {sources[0]} is the only source with {command.RELOCATABLE}, so it is"
            " compiled as a whole program, without __CUDACC_RDC__; to link it, set `lto = true`"
        )
    whole = Module(parts[0].name, sources, settings._replace(options=options))
    return [whole, *(each for each in modules if each not in parts)]


def _entries(path: str) -> list[Entry]:
    data = read_file(path)
    if data is None:
        raise ConfigError(f"--from: {shown(path)} cannot be read; {_HOW_TO_GET_ONE}")
    try:
        # A byte that is not UTF-8, in some other language's entry, must not stop us.
        return msgspec.json.decode(clean_text(data).decode(errors="replace"), type=list[Entry])
    except (msgspec.DecodeError, RecursionError) as error:
        problem = f"not a compilation database ({error})"
        raise ConfigError(f"{shown(path)}: {problem}; {_HOW_TO_GET_ONE}") from None
