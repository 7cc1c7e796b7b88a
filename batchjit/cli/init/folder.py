"""A module for each .cu file in a folder that may give a kernel."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from batchjit import headers
from batchjit.cli.init.draft import NVCC_DIALECT, Folder, Module, Settings
from batchjit.cli.init.include_dirs import Guesser
from batchjit.cli.init.includes import Files
from batchjit.cli.init.notes import Notes
from batchjit.cli.init.toolkit import Toolkit

_SKIPPED = {"build", "dist", "node_modules", "site-packages", "__pycache__"}
_TEMPLATE_KERNEL = re.compile(rb"template\s*<[^;{]+?>[^;{(]*__global__[^;{]*?(\w+)\s*\([^;{]*\{")
_DEVICE_FUNCTION = re.compile(
    rb"^(?:extern\b[^;{(]*)?__device__\b[^;{(=]*?(\w+)\s*\([^;{]*([;{])", re.M
)
_USES_THE_REST = re.compile(
    r"(?<![a-z])(?:(?:unit|g)?test|bench(?:mark)?|example|sample|demo)s?(?![a-z])", re.IGNORECASE
)
_KERNEL_OR_LAUNCH = re.compile(rb"__global__|<<<")
# Calls into these libraries instantiate their kernels.
_LAUNCHING_LIBRARY = re.compile(r"thrust/|cub/(?:cub\.cuh|device/)|cutlass/")


def files_in(root: Path) -> list[str]:
    def skip(folder: str) -> bool:
        return os.path.basename(folder) in _SKIPPED or os.path.islink(folder)

    paths = filter(headers.is_source, headers.files_under(str(root), skip))
    return sorted(os.path.relpath(path, root) for path in paths if os.path.isfile(path))


def modules(
    names: list[str], root: Path, toolkit: Toolkit, say: Callable[[str], None]
) -> list[Module]:
    files, notes = Files(root), Notes()
    guesser = Guesser(names, files, [*toolkit.headers.values(), *toolkit.folders()])
    every = [name for name in names if name.endswith(".cu")]
    folders = {name: guesser.of([name]) for name in every}
    # A file that another includes may need what that one defines first. A test includes whole ones.
    part_of = {
        part: name
        for name in reversed(every)
        for part in files.reached([name], folders[name])[1:]
        if not _USES_THE_REST.search(name) or _USES_THE_REST.search(part)
    }
    sources = [name for name in every if name not in part_of] or every
    # Sources of device functions alone are linked into the modules that mention those functions.
    defined = {
        name: {each for each, end in _DEVICE_FUNCTION.findall(files.code(name)) if end == b"{"}
        for name in sources
    }

    def linked_with(name: str) -> tuple[str, ...]:
        linked = [name]
        for each in linked:
            called = set(re.findall(rb"(\w+)\s*\(", files.code(each))) - defined[each]
            linked += [n for n in sources if n not in linked and called & defined[n]]
        return tuple(linked)

    linked = {name: linked_with(name) for name in sources}
    helpers = {each for all_of in linked.values() for each in all_of[1:]}

    def may_give_kernels(name: str) -> bool:
        if name in helpers:
            return bool(_KERNEL_OR_LAUNCH.search(files.code(name)))
        return any(
            _KERNEL_OR_LAUNCH.search(files.code(each))
            or any(_LAUNCHING_LIBRARY.match(header.name) for header in files.includes(each))
            for each in files.reached([name], folders[name])
        )

    chosen = list(filter(may_give_kernels, sources)) or sources
    used = {each for name in chosen for each in linked[name]}
    for name in (each for each in every if each not in used):
        if name not in part_of:
            notes.add("no module for the files that show no kernel", name)
        elif _KERNEL_OR_LAUNCH.search(files.code(name)):
            notes.add("no module for the files that others include", f"{name} (in {part_of[name]})")

    searched = {name: guesser.of(linked[name]) for name in chosen}
    doubts = [guesser.doubts(linked[name], searched[name], notes) for name in chosen]
    if not any(doubts):
        # Each header is in one place, so one list can serve all.
        searched = dict.fromkeys(chosen, tuple(sorted(set[Folder]().union(*searched.values()))))
    notes.tell(say)
    stems = [Path(name).stem for name in chosen]
    return [
        Module(
            name=stem if stems.count(stem) == 1 else name.removesuffix(".cu").replace("/", "-"),
            sources=linked[name],
            settings=Settings(std=NVCC_DIALECT, include_dirs=searched[name]),
            templates=tuple(
                dict.fromkeys(map(bytes.decode, _TEMPLATE_KERNEL.findall(files.code(name))))
            ),
        )
        for name, stem in zip(chosen, stems, strict=True)
    ]
