"""Write another build's paths so that the manifest works in any checkout."""

import os
import re
import sys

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
    real, project = os.path.realpath(path), os.path.realpath(root)
    for entry in map(os.path.realpath, sys.path):
        # Python's path may hold the project itself, or a folder around it.
        is_own = _is_under(entry, project) and not entry.endswith("-packages")
        if _is_under(real, entry) and not is_own and not _is_under(project, entry):
            package, _, inner = os.path.relpath(real, entry).partition("/")
            if package.isidentifier() and not _is_under(project, f"{entry}/{package}"):
                return Folder(inner or ".", package)
    return Folder(from_root(path, root))


def is_always_searched(path: str) -> bool:
    """Whether a folder is the system's or a toolkit's. A build uses those of its own compiler."""
    real = os.path.realpath(path)
    toolkit = re.sub(r"/cccl$", "", real)
    is_toolkit = all(os.path.isfile(f"{toolkit}/{n}") for n in ("cuda_runtime.h", "cuda_fp16.hpp"))
    return is_toolkit or real in ("/usr/include", "/usr/local/include")
