"""The files that an sdist needs, found without a compiler.

A compile would show only the headers of one arch list and one profile. This follows every
`#include`, whatever `#if` it stands under, so the sdist builds for any of them.
"""

import glob
import os
import re
import tomllib
from collections.abc import Callable, Iterator

from batchjit import headers
from batchjit.hooks.package import Package
from batchjit.manifest import load
from batchjit.manifest.matrix import fill
from batchjit.manifest.settings import PRE_INCLUDE
from batchjit.plan import variants
from batchjit_workers.files import read_file

_FOLDER_OPTION = re.compile(r"(?:-I|--include-path|-isystem)[= ]?(.+)")


def files(package: Package, warn: Callable[[str], object]) -> list[str]:
    """The manifest, its sources and their headers, relative to the project."""
    manifest = package.manifest
    with open(manifest.path, encoding="utf-8-sig") as file:
        top = tomllib.loads(file.read())
    if os.path.basename(manifest.path) == "pyproject.toml":
        top = top["tool"]["batchjit"]
    found = {manifest.path}
    seen: dict[tuple[str, ...], set[str]] = {}
    for each in [manifest, *(load.load(manifest.path, name) for name in top.get("profiles", ()))]:
        for module in each.modules:
            found.update(_of_module(module, manifest.root, seen))
    names = sorted({os.path.relpath(path, package.root) for path in found})
    if outside := [name for name in names if name.startswith("../")]:
        warn(f"batchjit: an sdist cannot carry {outside[0]}, which is outside the project")
    return [name for name in names if name not in outside]


def _of_module(module: load.Module, root: str, seen: dict[tuple[str, ...], set[str]]) -> set[str]:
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
    waiting = [*own(list(_sources(module, root))), *_included(inline.encode(), root, folders)]
    found = seen.setdefault(folders, set())
    while waiting:
        if (path := waiting.pop()) not in found and os.path.isfile(path):
            found.add(path)
            if not variants.link_kind(path):
                waiting += _included(read_file(path) or b"", os.path.dirname(path), folders)
    return found


def _sources(module: load.Module, root: str) -> Iterator[str]:
    for node in module.sources:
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
