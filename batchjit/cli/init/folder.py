"""A module for each .cu file in a folder that may give a kernel."""

import os
import re
from pathlib import Path

from batchjit import headers
from batchjit.cli.init.draft import NVCC_DIALECT, Folder, Module, Settings
from batchjit.cli.init.includes import Files

_SKIPPED = {"build", "dist", "node_modules", "site-packages", "__pycache__"}
_TEMPLATE_KERNEL = re.compile(rb"template\s*<[^;{]+?>[^;{(]*__global__[^;{]*?(\w+)\s*\([^;{]*\{")
_DEVICE_FUNCTION = re.compile(
    rb"^(?:extern\b[^;{(]*)?__device__\b[^;{(=]*?(\w+)\s*\([^;{]*([;{])", re.M
)
_KERNEL_OR_LAUNCH = re.compile(rb"__global__|<<<")
# Calls into these libraries instantiate their kernels.
_LAUNCHING_LIBRARY = re.compile(r"thrust/|cub/(?:cub\.cuh|device/)|cutlass/")


def _names(root: Path) -> list[str]:
    def skip(folder: str) -> bool:
        return os.path.basename(folder) in _SKIPPED or os.path.islink(folder)

    paths = filter(headers.is_source, headers.files_under(str(root), skip))
    return sorted(os.path.relpath(path, root) for path in paths if os.path.isfile(path))


def _include_dirs(names: list[str], files: Files) -> tuple[Folder, ...]:
    """The folders that make each include resolve, where its own folder does not."""
    folders: set[str] = set()
    for name in names:
        for header, quoted in files.includes(name):
            beside = os.path.normpath(os.path.join(os.path.dirname(name), header))
            if beside not in names or not quoted:
                matches = [each for each in names if f"/{each}".endswith(f"/{header}")]
                folders.update(each.removesuffix(header).rstrip("/") or "." for each in matches[:1])
    return tuple(map(Folder, sorted(folders)))


def modules(root: Path) -> list[Module]:
    names, files = _names(root), Files(root)
    folders = _include_dirs(names, files)
    included = {each for name in names for each in files.included(name, folders)}
    sources = [name for name in names if name.endswith(".cu") and name not in included]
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
            for each in files.reached([name], folders)
        )

    chosen = list(filter(may_give_kernels, sources)) or sources
    stems = [Path(name).stem for name in chosen]
    return [
        Module(
            name=stem if stems.count(stem) == 1 else name.removesuffix(".cu").replace("/", "-"),
            sources=linked[name],
            settings=Settings(std=NVCC_DIALECT, include_dirs=folders),
            templates=tuple(
                dict.fromkeys(map(bytes.decode, _TEMPLATE_KERNEL.findall(files.code(name))))
            ),
        )
        for name, stem in zip(chosen, stems, strict=True)
    ]
