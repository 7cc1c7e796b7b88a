"""Gather sources into few modules, with short lists and names of their own."""

import functools
import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from batchjit.cli.init.draft import Module, Settings

_WORTH_A_GLOB = 3


def gathered(modules: Sequence[Module], root: Path) -> list[Module]:
    """One module for the unlinked sources of a target that have the same settings."""
    groups: dict[tuple[str, Settings, object], list[Module]] = {}
    stems: Counter[tuple[str, Settings, str]] = Counter()
    for module in modules:
        # A variant is named by its file's stem, so a second file of that stem needs another module.
        stem = module.name, module.settings, Path(module.sources[0]).stem
        stems[stem] += 1
        apart = module.sources if module.sources[1:] else stems[stem]
        groups.setdefault((module.name, module.settings, apart), []).append(module)
    return [_one(group, root) for group in groups.values()]


def _one(group: list[Module], root: Path) -> Module:
    sources = [source for module in group for source in module.sources]
    if len(sources) == 1:
        return group[0]._replace(name=Path(sources[0]).stem)
    around = os.path.commonpath([os.path.normpath(root / each) for each in sources])
    return group[0]._replace(
        name=group[0].name or os.path.basename(around) or "kernels",
        sources=tuple(_patterns(sources, root)),
        each_source=len(group) > 1,
    )


def _patterns(sources: list[str], root: Path) -> Iterator[str]:
    """The sources, with a glob such as `ops/*.cu` or `ops/gemm-*.cu` where it adds no file."""
    matches = functools.cache(lambda pattern: set(glob.glob(pattern, root_dir=root)))
    wanted, left = set(sources), set(sources)
    for source in sources:
        if source not in left:
            continue
        folder, name = os.path.split(source)
        starts = (name[: each.end()] for each in re.finditer(r"^|[-_]", name))
        for pattern in (glob.escape(os.path.join(folder, each)) + "*.cu" for each in starts):
            found = matches(pattern)
            if source in found and found <= wanted and len(found & left) >= _WORTH_A_GLOB:
                left -= found
                yield pattern
                break
        else:
            yield source


def named(modules: Sequence[Module]) -> Iterator[Module]:
    """Modules that share a name are told apart by their compilers, or else by a number."""
    compilers: dict[str, set[str]] = {}
    for module in modules:
        compilers.setdefault(module.name, set()).add(module.settings.compiler)
    taken: set[str] = set()
    for module in modules:
        name = stem = module.name
        if len(compilers[name]) > 1:
            name = stem = f"{name}-{module.settings.compiler}"
        number = 1
        while name in taken or (name != module.name and name in compilers):
            number += 1
            name = f"{stem}-{number}"
        taken.add(name)
        yield module._replace(name=name)
