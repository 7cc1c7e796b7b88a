"""The files that a manifest's builds could read, found without a compiler.

A compile would show only the headers of one variant and arch. This follows every `#include`,
whatever `#if` it stands under. Names are relative to the manifest, and spelled as a compiler would
spell them: after a symbolic link, `..` does not undo the step before it.
"""

import functools
import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from batchjit import headers
from batchjit.errors import ConfigError
from batchjit.manifest import load
from batchjit.manifest.matrix import fill
from batchjit.plan import flags, nvcc_options, variants
from batchjit.snapshot import Snapshot
from batchjit_workers.cpp.includes import Include, includes
from batchjit_workers.files import read_file
from batchjit_workers.protocol import View

# GCC's own options for a folder or a header, which nvcc has no spelling of.
_FOR_GCC = re.compile(r"(-iquote|-idirafter|-imacros|-include)=?(.+)")
_NAMES_A_HEADER = ("-include=", "-include", "-imacros")


class _Start(NamedTuple):
    """Where the search for one module's files begins."""

    sources: list[str]
    # Its inline code, with an `#include` for each header that an option names.
    text: bytes
    folders: tuple[str, ...]


class Search:
    def __init__(self, manifests: list[load.Manifest]) -> None:
        """The manifests are one file, under several profiles."""
        self._root = manifests[0].root
        self.files: set[str] = set()
        self.absent: set[str] = set()
        self._options = Snapshot(View(self._root, {}))
        self._real_folder = functools.cache(lambda name: os.path.realpath(self._path(name)))
        self._listings: dict[str, list[str]] = {}
        # For each list of include folders, the files whose includes have been followed.
        self._followed: dict[tuple[str, ...], set[tuple[str, str]]] = {}
        self._starts = [self._start(module, each) for each in manifests for module in each.modules]
        self.include_folders = {folder for start in self._starts for folder in start.folders}
        self.option_files = set(self._own(self._options.sources()))
        self.files |= self.option_files
        recorded = self._own(each.recorded.string() for each in manifests if each.recorded)
        self.files.update(name for name in recorded if os.path.isfile(self._path(name)))
        for start in self._starts:
            self._follow(start)

    def learn(self, asked_for: Iterable[str]) -> None:
        """Go on from the names that real compiles asked for, however they came by them."""
        foreseen = set(map(self._identity, self.files | self.absent))
        names = [name for name in asked_for if self._identity(name) not in foreseen]
        # Any compile has the toolkit's headers looked for in and below its include folders, and
        # those that precede the source in the current one.
        inside = tuple(f"{self._real_folder(each)}/" for each in self.include_folders)
        folders = {
            folder
            for folder in set(map(os.path.dirname, names)) - {"", "."}
            if os.path.isdir(self._path(folder))
            and not f"{self._real_folder(folder)}/".startswith(inside)
        }
        for sources, text, known in self._starts:
            self._follow(_Start([*sources, *names], text, (*known, *sorted(folders))))

    def files_in(self, folder: str) -> list[str]:
        if folder not in self._listings:
            paths = filter(os.path.isfile, headers.files_under(self._path(folder), _is_built))
            self._listings[folder] = [path.removeprefix(f"{self._root}/") for path in paths]
        return self._listings[folder]

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _identity(self, name: str) -> tuple[str, str]:
        """The same for two names of a file if its includes lead to the same files from both."""
        folder, base = os.path.split(name)
        return self._real_folder(folder), base

    def _own(self, paths: Iterable[str]) -> list[str]:
        # An absolute path names something that the building machine provides.
        names = (variants.relative(path, self._root) for path in paths)
        return [name for name in names if not os.path.isabs(name)]

    def _start(self, module: load.Module, manifest: load.Manifest) -> _Start:
        folders = [each.path for each in module.settings.include_dirs if not each.package]
        text = ""
        for kind, path in self._paths_in_options(module):
            if kind in _NAMES_A_HEADER:
                text += f'#include "{path}"\n'
            else:
                folders.append(path)
        text += module.code.value if module.code else ""
        sources = _sources(module, self._root, manifest.jit or bool(manifest.recorded))
        return _Start(self._own(sources), os.fsencode(text), tuple(self._own(folders)))

    def _paths_in_options(self, module: load.Module) -> Iterator[tuple[str, str]]:
        try:
            options = flags.given(module, self._options)
        except ConfigError:  # That is an error only once this module is to be built.
            options = list(module.settings.options)
        is_nvcc = module.settings.compiler == "nvcc"
        for option, for_host in nvcc_options.unpacked(options):
            kind, paths = nvcc_options.listed(option, self._root, split=is_nvcc and not for_host)
            if not kind and (found := _FOR_GCC.fullmatch(option)):
                kind, paths = found[1], [variants.relative(found[2], self._root)]
            if kind and kind not in ("-D", "-U"):
                yield from ((kind, path) for path in paths)

    def _follow(self, start: _Start) -> None:
        followed = self._followed.setdefault(start.folders, set())
        waiting = [*start.sources, *self._included(start.text, "", start.folders)]
        while waiting:
            if (name := waiting.pop()) in self.absent:
                continue
            if name not in self.files and not os.path.isfile(self._path(name)):
                self.absent.add(name)
                continue
            self.files.add(name)
            if self._identity(name) not in followed and not variants.link_kind(name):
                followed.add(self._identity(name))
                waiting += self._included(read_file(self._path(name)) or b"", name, start.folders)

    def _included(self, text: bytes, includer: str, folders: tuple[str, ...]) -> Iterator[str]:
        """Each name that an include in this text may stand for."""
        for name in sorted({each.name for each in includes(text)}):
            if not name:  # A macro, which could name any header.
                for folder in (os.path.dirname(includer) or ".", *folders):
                    yield from filter(headers.is_source, self.files_in(folder))
            elif not os.path.isabs(name):
                yield from Include(name, quoted=True).places(includer, folders)


def _sources(module: load.Module, root: str, open_ended: bool) -> Iterator[str]:
    for node in module.sources:
        # A program may ask for a file that the matrix does not name, and record it.
        if "{" in node.value and open_ended:
            pattern = variants.relative(re.sub(r"\{\w+\}", "*", node.value.strip()), root)
            matches = glob.glob(pattern, root_dir=root, recursive=True)
            yield from (n for n in matches if headers.is_source(n) or variants.link_kind(n))
        rows = module.matrix.expand({}) if "{" in node.value else iter([{}])
        for name, pattern in {(fill(node, row), fill(node, row, glob.escape)) for row in rows}:
            yield name
            yield from glob.glob(variants.relative(pattern, root), root_dir=root, recursive=True)


def _is_built(folder: str) -> bool:
    return os.path.basename(folder) == "build"
