# From batchjit. A build replaces its copies of this file, so do not edit those.
"""Find modules and kernels in an output folder, and load them onto a GPU.

The files of this folder are copied into users' packages. They run on Python 3.9 and newer, and
import only the standard library until something is asked of the GPU.
"""

from ._index import LoadError
from ._library import Library, load
from ._module import Module, Parameter

__all__ = ["Library", "LoadError", "Module", "Parameter", "load"]

# A traceback should show the name that a program can catch.
LoadError.__module__ = __name__
