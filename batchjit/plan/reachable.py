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
from batchjit.manifest.settings import PRE_INCLUDE
from batchjit.plan import variants
from batchjit_workers.files import read_file

_FOLDER_OPTION = re.compile(r"(?:-I|--include-path|-isystem)[= ]?(.+)")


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

    def option_values(pattern: re.Pattern[str]) -> list[str]:
        return [found[1] for found in map(pattern.fullmatch, module.settings.options) if found]

    listed = [each.path for each in module.settings.include_dirs if not each.package]
    folders = tuple(own(listed + option_values(_FOLDER_OPTION)))
    inline = "".join(f'#include "{name}"\n' for name in option_values(PRE_INCLUDE))
    inline += module.code.value if module.code else ""
    waiting = [
        *own(list(_sources(module, root, open_ended))),
        *_included(inline.encode(), root, folders),
    ]
    found = seen.setdefault(folders, set())
    while waiting:
        if (path := waiting.pop()) not in found and os.path.isfile(path):
            found.add(path)
            if not variants.link_kind(path):
                waiting += _included(read_file(path) or b"", os.path.dirname(path), folders)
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


def _included(text: bytes, beside: str, folders: tuple[str, ...]) -> Iterator[str]:
    """Each path that an include in this text may stand for."""
    for name in {each.name for each in headers.includes(text)}:
        for folder in (beside, *folders):
            if not name:  # A macro, which could name any header.
                yield from filter(headers.is_source, headers.files_under(folder, _is_built))
            elif not os.path.isabs(name):
                yield os.path.normpath(f"{folder}/{name}")


def _is_built(folder: str) -> bool:
    return os.path.basename(folder) == "build"
