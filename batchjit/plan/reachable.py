"""The files that a manifest's builds could read, found without a compiler.

A compile would show only the headers of one variant and arch. This follows every `#include`,
whatever `#if` it stands under.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator

from batchjit import headers
from batchjit.manifest import load
from batchjit.manifest.matrix import fill
from batchjit.plan import variants
from batchjit_workers.cpp.includes import Include, includes
from batchjit_workers.cpp.options import preprocessing
from batchjit_workers.files import read_file


def files(manifests: Iterable[load.Manifest]) -> set[str]:
    """Their sources, headers and `recorded` files, as absolute paths."""
    found: set[str] = set()
    seen: dict[tuple[str, ...], set[str]] = {}
    for manifest in manifests:
        for module in manifest.modules:
            found.update(_of_module(module, manifest, seen))
        if manifest.recorded:
            name = variants.relative(manifest.recorded.string(), manifest.root)
            found.update(filter(os.path.isfile, [os.path.normpath(f"{manifest.root}/{name}")]))
    return found


def _of_module(
    module: load.Module, manifest: load.Manifest, seen: dict[tuple[str, ...], set[str]]
) -> set[str]:
    root, open_ended = manifest.root, manifest.jit or bool(manifest.recorded)

    def own(names: list[str]) -> list[str]:
        # An absolute path names something that the building machine provides.
        relative = (variants.relative(name, root) for name in names)
        return [os.path.normpath(f"{root}/{name}") for name in relative if not os.path.isabs(name)]

    given = preprocessing(module.settings.options)
    listed = [each.path for each in module.settings.include_dirs if not each.package]
    folders = tuple(own([*listed, *given.folders, *given.system_folders]))
    inline = "".join(f'#include "{name}"\n' for name in given.pre_included)
    inline += module.code.value if module.code else ""
    waiting = [
        *own(list(_sources(module, root, open_ended))),
        *_included(inline.encode(), f"{root}/", folders),
    ]
    found = seen.setdefault(folders, set())
    while waiting:
        if (path := waiting.pop()) not in found and os.path.isfile(path):
            found.add(path)
            if not variants.link_kind(path):
                waiting += _included(read_file(path) or b"", path, folders)
    return found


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


def _included(text: bytes, includer: str, folders: tuple[str, ...]) -> Iterator[str]:
    """Each path that an include in this text may stand for."""
    for name in {each.name for each in includes(text)}:
        if not name:  # A macro, which could name any header.
            for folder in (os.path.dirname(includer), *folders):
                yield from filter(headers.is_source, headers.files_under(folder, _is_built))
        elif not os.path.isabs(name):
            yield from map(os.path.normpath, Include(name, quoted=True).places(includer, folders))


def _is_built(folder: str) -> bool:
    return os.path.basename(folder) == "build"
