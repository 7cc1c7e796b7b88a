"""`emit = ["python"]`: the output folder as a package that needs nothing of batchjit."""

from pathlib import Path

_INIT = b'''\
# From batchjit. A build replaces this file, so do not edit it.
"""Compiled CUDA kernels: `module(name, **variant).kernel(name)` gives a cuda.core Kernel."""

import os

from ._loader import Library, LoadError, Module

__all__ = ["LoadError", "Module", "module", "modules", "reload", "variants"]

_library = Library(os.path.dirname(__file__))
module = _library.module
modules = _library.modules
reload = _library.reload
variants = _library.variants
'''


def files() -> dict[str, bytes]:
    loader = Path(__file__).parents[2] / "loader/__init__.py"
    return {"_loader.py": loader.read_bytes(), "__init__.py": _INIT}
