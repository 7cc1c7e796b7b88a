"""`emit = ["python"]`: the output folder as a package that needs nothing of batchjit."""

from pathlib import Path

# They import each other by relative names, which hold in both places.
_COPIES = {
    "_arrays.py": "_arrays.py",
    "_arguments.py": "_arguments.py",
    "_gpus.py": "_gpus.py",
    "_index.py": "_index.py",
    "_launch.py": "_launch.py",
    "_module.py": "_module.py",
    "_library.py": "_library.py",
    "_loader.py": "__init__.py",
}
NAMES = ["__init__.py", *_COPIES]

_INIT = b'''\
# From batchjit. A build replaces this file, so do not edit it.
"""Compiled CUDA kernels: `module(name, **variant).launch(kernel, grid, block, ...)` runs one."""

import os

from ._loader import Library, LoadError, Module

__all__ = ["LoadError", "Module", "module", "modules", "reload", "variants"]

_built = Library(os.path.dirname(__file__))
module = _built.module
modules = _built.modules
reload = _built.reload
variants = _built.variants
'''


def files() -> dict[str, bytes]:
    folder = Path(__file__).parents[2] / "loader"
    copies = {name: (folder / source).read_bytes() for name, source in _COPIES.items()}
    return copies | {"__init__.py": _INIT}
