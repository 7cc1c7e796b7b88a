"""Run the command line in the test's own process, on compilers that all such runs share.

That spares two starts of Python, which are most of a small build.
"""

import atexit
import contextlib
import functools
import io
import os
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

from batchjit import cli
from batchjit.run.hosts import server


class SharedServer(server.ForkServer):
    def __init__(self, libraries):
        super().__init__(libraries)
        atexit.register(super().close)
        _servers.append(self)

    def start(self):
        # Not in the scratch folder of whichever test comes first.
        if not self.sound(self.generation):
            super().close()
            with mock.patch.dict(os.environ, _AT_START, clear=True):
                super().start()

    def close(self):
        """The server stays for the next build, which must find none of this one's PCHs."""
        for path in Path(self.scratch).glob("*.pch") if self.scratch else ():
            path.unlink()


_servers = []
_AT_START = dict(os.environ)
# Python keeps its first answer.
tempfile.gettempdir()
_shared = functools.cache(SharedServer)


def leftovers():
    folders = (Path(each.scratch) for each in _servers if each.scratch)
    return [path for folder in folders for path in folder.glob("*.pch*")]


def run(arguments, folder, env):
    """The exit status, and what it wrote to its two streams."""
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace") for _ in range(2)]
    handlers = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)}
    with (
        contextlib.chdir(folder),
        contextlib.redirect_stdout(streams[0]),
        contextlib.redirect_stderr(streams[1]),
        mock.patch.dict(os.environ, env),
        mock.patch.object(sys, "argv", ["batchjit", *map(str, arguments)]),
        mock.patch.object(server, "ForkServer", _shared),
    ):
        try:
            status = cli.run()
        except SystemExit as stop:
            status = stop.code
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return status, *(each.detach().getvalue().decode() for each in streams)
