"""Write another build's paths so that the manifest works in any checkout."""

import os
import sys
from collections.abc import Callable

from batchjit.cli.init.draft import Folder


def _is_under(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


def from_root(path: str, root: str) -> str:
    """Relative, unless the two have only `/` in common."""
    plain = os.path.normpath(path)
    # A link inside the project keeps its name, unless a `..` after it leads elsewhere.
    if not _is_under(plain, root) or os.path.realpath(plain) != os.path.realpath(path):
        folder, name = os.path.split(path) if os.path.isfile(path) else (path, "")
        plain = os.path.normpath(os.path.join(os.path.realpath(folder), name))
        root = os.path.realpath(root)
    return plain if os.path.commonpath([plain, root]) == "/" else os.path.relpath(plain, root)


def include_dir(path: str, root: str) -> Folder:
    # Some environments hold only links to their packages.
    ways: list[Callable[[str], str]] = [os.path.realpath, os.path.abspath]
    for resolved in ways:
        folder, project = resolved(path), resolved(root)
        for entry in map(resolved, sys.path):
            # Python's path may hold the project itself, or a folder around it.
            is_own = _is_under(entry, project) and not entry.endswith("-packages")
            if _is_under(folder, entry) and not is_own and not _is_under(project, entry):
                package, _, inner = os.path.relpath(folder, entry).partition("/")
                if package.isidentifier() and not _is_under(project, f"{entry}/{package}"):
                    return Folder(inner or ".", package)
    return Folder(from_root(path, root))


def without_cccl(path: str) -> str:
    """The real path, or for CUDA 13's folder of CUB and libcu++, that of the one around it."""
    return os.path.realpath(path).removesuffix("/cccl")


def is_a_toolkits(path: str) -> bool:
    shown_by = (f"{without_cccl(path)}/{name}" for name in ("cuda_runtime.h", "cuda_fp16.hpp"))
    return all(map(os.path.isfile, shown_by)) and not is_the_systems(path)


def is_the_systems(path: str) -> bool:
    return os.path.realpath(path) in ("/usr/include", "/usr/local/include")
