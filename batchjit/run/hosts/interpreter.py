"""Find the Python that runs batchjit's own processes.

Where Python is embedded or frozen, `sys.executable` is empty, or is the program itself. Starting
that would run the program again, which would start itself again.
"""

import os
import sys

from batchjit.errors import ConfigError

# In the environment of what is started as Python. batchjit's own code there removes it or ignores
# it, so only a copy of the user's program can find it.
MARK = "_BATCHJIT_STARTED_AS_PYTHON"


def find() -> str:
    if started := os.environ.get(MARK):
        raise unfit(started, "runs this program again")
    given = sys.executable or ""
    is_named_python = "python" in os.path.basename(given).lower()
    if getattr(sys, "frozen", False) and not is_named_python:
        raise unfit(given, "is a frozen program")
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    installed = [f"{prefix}/bin/{version}" for prefix in (sys.exec_prefix, sys.base_exec_prefix)]
    for each in [given, *installed] if is_named_python else [*installed, given]:
        if os.path.isfile(each) and os.access(each, os.X_OK):
            return each
    raise unfit(given, "is no program")


def unfit(path: str, why: str) -> ConfigError:
    return ConfigError(
        f"batchjit compiles in a Python process of its own, and `{path}` {why}; set sys.executable"
        f" to a Python {sys.version_info.major}.{sys.version_info.minor} that can import batchjit"
    )
