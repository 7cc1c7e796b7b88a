# From batchjit. A build replaces this file, so do not edit it.
"""Compiled CUDA kernels: `module(name, **variant).launch(kernel, grid, block, ...)` runs one."""

import os

from ._demand import PackageLibrary
from ._loader import LoadError, Module

__all__ = ["LoadError", "Module", "module", "modules", "prefetch", "reload", "variants"]

_built = PackageLibrary(os.path.dirname(__file__))
module = _built.module
modules = _built.modules
reload = _built.reload
variants = _built.variants
prefetch = _built.prefetch
