"""Where a CUDA toolkit may lie, other than in wheels."""

import glob
import os
import sys


def toolkit_roots() -> tuple[list[str], list[str]]:
    """The folders that the environment names, and the usual places of a system toolkit."""
    named = [os.environ.get(name) for name in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH")]
    system = ["/usr/local/cuda", *sorted(glob.glob("/usr/local/cuda-*"), reverse=True)]
    return [sys.prefix, *filter(None, named)], [*system, "/opt/cuda", "/usr"]
