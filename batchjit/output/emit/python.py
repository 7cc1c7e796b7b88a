"""`emit = ["python"]`: the output folder as a package that needs nothing of batchjit."""

from pathlib import Path

# They import each other by relative names, which hold in both places.
_PARTS = (
    *("arguments", "arrays", "demand", "fatbin", "gpus", "index", "launch", "library", "modes"),
    *("module", "record", "usual", "variants"),
)
_COPIES = {"_loader.py": "__init__.py"} | {f"_{part}.py": f"_{part}.py" for part in _PARTS}
NAMES = ["__init__.py", *_COPIES]

_HEAD = b'''\
# From batchjit. A build replaces this file, so do not edit it.
"""Compiled CUDA kernels: `module(name, **variant).launch(kernel, grid, block, ...)` runs one."""

import os

'''
_INIT = b"""\
from ._loader import Library, LoadError, Module

__all__ = ["LoadError", "Module", "module", "modules", "reload", "variants"]

_built = Library(os.path.dirname(__file__))
module = _built.module
modules = _built.modules
reload = _built.reload
variants = _built.variants
"""
_INIT_WITH_JIT = b"""\
from ._demand import PackageLibrary
from ._loader import LoadError, Module

__all__ = ["LoadError", "Module", "module", "modules", "prefetch", "reload", "variants"]

_built = PackageLibrary(os.path.dirname(__file__))
module = _built.module
modules = _built.modules
reload = _built.reload
variants = _built.variants
prefetch = _built.prefetch
"""


def files(*, jit: bool) -> dict[str, bytes]:
    folder = Path(__file__).parents[2] / "loader"
    copies = {name: (folder / source).read_bytes() for name, source in _COPIES.items()}
    return copies | {"__init__.py": _HEAD + (_INIT_WITH_JIT if jit else _INIT)}
