"""The setuptools plugin. It is called for every project that is built beside batchjit."""

import os
import tomllib
from typing import Any


def install(distribution: Any) -> None:
    """Make `build_kernels` the first step of `build`, if the project has [tool.batchjit]."""
    try:
        with open(os.path.join(distribution.src_root or ".", "pyproject.toml"), "rb") as file:
            tomllib.load(file)["tool"]["batchjit"]
    except (OSError, ValueError, KeyError, TypeError):
        return
    from batchjit.hooks.setuptools_command import BuildKernels

    # Not through `cmdclass`: the project's own is read later, and would replace it or be ignored.
    original = distribution.get_command_class

    def get_command_class(name: str) -> Any:
        if name == BuildKernels.command_name:
            return BuildKernels
        found = original(name)
        if name == "build":
            steps = [(BuildKernels.command_name, None), *found.sub_commands]
            return type(name, (found,), {"sub_commands": steps})
        return found

    distribution.get_command_class = get_command_class
