"""The program's handle on a service. It imports little, so that the service starts early."""

import contextlib
import os
import signal
import socket
import sys
import weakref
from collections.abc import Callable
from typing import Any

from batchjit.demand import messages
from batchjit.demand.messages import Answer, Request
from batchjit.errors import explained
from batchjit.text import absolute

# After this long without a request, the service ends, and its compilers and PCHs with it.
IDLE_SECONDS = 60.0


class ServiceProcess:
    """A fork holds copies of these sockets, so they are shut down and not only closed."""

    def __init__(self) -> None:
        try:
            self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                self._pid = _spawn(theirs.fileno())
        except OSError as error:
            raise explained(error) from None
        weakref.finalize(self, _end, self._control, self._pid, os.getpid())

    def is_alive(self) -> bool:
        try:
            return not os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:  # The program has reaped it.
            return False

    def ask(self, request: Request, hear: Callable[[Any], None]) -> Answer | None:
        """None if the service has gone. Leaving early, as on Ctrl-C, cancels the request."""
        ours, theirs = socket.socketpair()
        with ours:
            # Not the default timeout, which the program may have set.
            ours.settimeout(None)
            try:
                with theirs, contextlib.suppress(ConnectionError):
                    socket.send_fds(self._control, [b"?"], [theirs.fileno()], socket.MSG_NOSIGNAL)
                with contextlib.suppress(ConnectionError):
                    messages.send(ours, request)
                while True:
                    try:
                        message = messages.receive(ours, self.is_alive)
                    except (EOFError, ConnectionError):
                        return None
                    if isinstance(message, Answer):
                        return message
                    hear(message)
            finally:
                with contextlib.suppress(OSError):
                    ours.shutdown(socket.SHUT_RDWR)


def _spawn(control: int) -> int:
    # The service must import what this process would. The script's own folder goes last, where
    # it can give a package's headers but cannot hide a module.
    first = int(not sys.flags.safe_path)
    paths = filter(None, map(absolute, [*sys.path[first:], *sys.path[:first]]))
    environment = os.environ | {"PYTHONPATH": ":".join(paths)}
    # make's job slots are not for a program that it merely started.
    environment.pop("MAKEFLAGS", None)
    command = [sys.executable, "-P", "-m", "batchjit.demand.service"]
    # Popen waits for a pipe to close, which another thread's fork could hold open for ever.
    return os.posix_spawn(
        sys.executable,
        [*command, str(os.getpid()), str(IDLE_SECONDS)],
        environment,
        file_actions=[
            (os.POSIX_SPAWN_DUP2, control, 0),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
        ],
        # Ctrl-C goes to the program alone.
        setpgroup=0,
        setsigmask=(),
        setsigdef=[signal.SIGCHLD],
    )


def _end(control: socket.socket, pid: int, owner: int) -> None:
    with control, contextlib.suppress(OSError):
        if os.getpid() == owner:
            control.shutdown(socket.SHUT_RDWR)
            os.waitpid(pid, 0)
