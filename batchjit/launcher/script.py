#!python
"""Installed as `batchjit-nvcc`. It needs nothing of batchjit to hand a command to nvcc.

A generated console script would fail inside `pip install`, which hides the installed packages from
every Python that a build starts.
"""

# Python has loaded these two already. PYTHONPATH could hide any other.
import os
import sys

if __name__ == "__main__":
    # In the C locale Python sets this, and GCC would then quote otherwise.
    if os.access("/proc/self/environ", os.R_OK):
        with open("/proc/self/environ", "rb") as given:
            if b"\0LC_CTYPE=" not in b"\0" + given.read():
                os.environ.pop("LC_CTYPE", None)
    try:
        from batchjit.launcher import main
    except Exception:
        if not sys.flags.ignore_environment:
            os.execv(sys.executable, [sys.executable, "-E", *sys.argv])
        names_nvcc = any(os.path.basename(each) == "nvcc" for each in sys.argv[1:2])
        command = sys.argv[1:] if names_nvcc else ["nvcc", *sys.argv[1:]]
        os.execvp(command[0], command)
    main()
