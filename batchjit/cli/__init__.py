"""The command line: signals, streams and the exit status. Each command has a module with `run`."""

import contextlib
import gc
import importlib
import io
import os
import signal
import sys
from typing import NoReturn

from batchjit.errors import BatchjitError, explained


def _interrupt(*_: object) -> None:
    # A second signal must not cut the clean-up short.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt


def _ready_streams() -> None:
    """A closed standard stream becomes /dev/null, or the next file opened would take its place."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = sys.stdout or os.fdopen(1, "w")
    sys.stderr = sys.stderr or os.fdopen(2, "w", errors="backslashreplace")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # It carries JSON and Markdown, which are UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def _complain(line: str) -> None:
    with contextlib.suppress(OSError):
        print(line, file=sys.stderr, flush=True)


def main() -> NoReturn:
    # The modules and the plan are many small objects that live to the end, so collecting is waste.
    gc.set_threshold(100_000)
    _ready_streams()
    # All is closed by then, and freeing a large plan object by object would only add to the wait.
    os._exit(run())


def run() -> int:
    """Do what `sys.argv` says, and return the exit status."""
    try:
        status = _command()
        with contextlib.suppress(BrokenPipeError):
            sys.stdout.flush()
    except BrokenPipeError:
        status = 2
    except KeyboardInterrupt:
        _complain("interrupted")
        status = 130
    except Exception as error:
        cause = explained(error)
        if not isinstance(cause, BatchjitError):
            raise
        _complain(f"error: {cause}")
        status = 2
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    return status


def _command() -> int:
    from batchjit.cli.arguments import parse

    arguments = parse()
    name = "build" if arguments.command in ("watch", "verify") else arguments.command
    command = importlib.import_module(f"batchjit.cli.{name}")
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, _interrupt)
    status: int = command.run(arguments)
    return status
