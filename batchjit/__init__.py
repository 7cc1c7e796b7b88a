"""A build system for CUDA kernels. The names in `__all__` are public, and nothing else is."""

import importlib
from typing import TYPE_CHECKING

from batchjit.errors import BatchjitError, BuildError, ConfigError

if TYPE_CHECKING:
    from batchjit.api import BuildResult, build, build_async
    from batchjit.demand.start import jit
    from batchjit.loader import Library, LoadError, Module, load

__all__ = [
    "BatchjitError",
    "BuildError",
    "BuildResult",
    "ConfigError",
    "Library",
    "LoadError",
    "Module",
    "build",
    "build_async",
    "jit",
    "load",
]

_HOMES = {"build": "api", "build_async": "api", "BuildResult": "api", "jit": "demand.start"}

# So that loading kernels imports nothing of the build.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'batchjit' has no attribute {name!r}")
        return getattr(importlib.import_module(f"batchjit.{_HOMES.get(name, 'loader')}"), name)
