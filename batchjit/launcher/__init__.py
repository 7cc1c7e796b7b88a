"""`batchjit-nvcc`: take nvcc's command line, and write the object that nvcc would.

All the work is done in a child process. If that ends in any way but success, it has left no object
and said nothing, and this process becomes nvcc. So no fault of ours can fail a build, and the
messages and the status of a failing compile are nvcc's own.
"""

import contextlib
import os
import re
import shutil
import signal
import sys
from typing import NoReturn

# The programs named nvcc that this call has been handed to already.
_TRIED = "_BATCHJIT_NVCC_TRIED"
_ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}


def main() -> NoReturn:
    nvcc, arguments = _nvcc_and_arguments(sys.argv[1:])
    if not nvcc:
        print(
            "batchjit-nvcc: there is no nvcc on PATH; add its folder, or give its path as the"
            " first argument",
            file=sys.stderr,
        )
        sys.exit(127)
    with contextlib.suppress(OSError):
        # ccache puts its prefix before every compiler.
        if "nvcc" in os.path.basename(nvcc) and _stood_in(nvcc, arguments):
            os._exit(0)
    # Python ignores these two, and a program would inherit that.
    for each in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(each, signal.SIG_DFL)
    try:
        os.execvp(nvcc, [nvcc, *arguments])
    except OSError as error:
        print(f"batchjit-nvcc: {nvcc} cannot be run: {error.strerror}", file=sys.stderr)
        sys.exit(127)


def _nvcc_and_arguments(words: list[str]) -> tuple[str | None, list[str]]:
    first = words[0] if words else ""
    if first == "nvcc":
        words = words[1:]
    elif os.path.basename(first) == "nvcc" or _is_a_program(first):
        return first, words[1:]
    return _next_on_path(), words


def _next_on_path() -> str | None:
    """A link named nvcc may lead here. ccache's would then hand the call back to it."""
    found = (shutil.which("nvcc", path=folder or ".") for folder in os.get_exec_path())
    every, ours = list(filter(None, found)), os.path.realpath(sys.argv[0])
    others = [each for each in every if os.path.realpath(each) != ours]
    tried = os.environ.get(_TRIED, "").split(":")
    chosen = next((each for each in others if each not in tried), None)
    if chosen and others != every:
        os.environ[_TRIED] = ":".join([*tried, chosen])
    return chosen


def _is_a_program(word: str) -> bool:
    """A source or an object may be marked as executable too."""
    is_input = re.search(r"\.(?:cu|c|cc|cpp|cxx|o|a|so[.\d]*|ptx|cubin|fatbin)$", word)
    return not word.startswith("-") and not is_input and shutil.which(word) is not None


def _stood_in(nvcc: str, arguments: list[str]) -> bool:
    """Whether the child wrote the object. A signal ends the child, and then this process."""
    ending = {each for each in _ENDING_SIGNALS if signal.getsignal(each) != signal.SIG_IGN}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask, launcher = (
        signal.pthread_sigmask(signal.SIG_BLOCK, {*ending, signal.SIGCHLD}),
        os.getpid(),
    )
    try:
        child = os.fork()
        if not child:
            _be_the_child(nvcc, arguments, launcher, mask)
        while (number := signal.sigwait({*ending, signal.SIGCHLD})) == signal.SIGCHLD:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                return status == 0
        os.kill(child, signal.SIGTERM)
        os.waitpid(child, 0)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        return False
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _be_the_child(
    nvcc: str, arguments: list[str], launcher: int, mask: set[int | signal.Signals]
) -> NoReturn:
    status = 1
    try:
        from batchjit_workers.libc import die_with_parent

        # In a group of its own it outlives a kill of the launcher's, for long enough to clean up.
        os.setsid()
        signal.signal(signal.SIGTERM, _interrupt)
        die_with_parent(signal.SIGTERM)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask - {signal.SIGTERM})
        if os.getppid() == launcher:
            from batchjit.launcher.call import stand_in

            status = 0 if stand_in(nvcc, arguments) else 1
    finally:
        os._exit(status)


def _interrupt(*_: object) -> None:
    # A second signal must not cut the clean-up short.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt
