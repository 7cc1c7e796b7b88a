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
