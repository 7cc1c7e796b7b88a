"""The program's handle on a service. It imports little, so that the service starts early."""

import atexit
import contextlib
import os
import signal
import socket
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from batchjit.demand import messages
from batchjit.demand.messages import Answer, Request
from batchjit.errors import explaining
from batchjit.run.hosts import interpreter
from batchjit.text import absolute

# After this long without a request, the service ends, and its compilers and PCHs with it.
IDLE_SECONDS = 60.0
# A service at work shows life at each tick. After this long without that, it is given up.
SILENT_SECONDS = 60.0
# How long a service gets to clean up before it is killed.
_PARTING_SECONDS = 5.0


class Surroundings(NamedTuple):
    """Every service of a library gets the same, so no result depends on when one was started."""

    environment: dict[str, str]
    folder: str

    @classmethod
    def now(cls) -> "Surroundings":
        # The service must import what this process would. The script's own folder goes last, where
        # it can give a package's headers but cannot hide a module.
        first = int(not sys.flags.safe_path)
        paths = filter(None, map(absolute, [*sys.path[first:], *sys.path[:first]]))
        environment = os.environ | {"PYTHONPATH": ":".join(paths)}
        # make's job slots are not for a program that it merely started.
        environment.pop("MAKEFLAGS", None)
        return cls(environment, absolute(".") or "")


class ServiceProcess:
    """A fork holds copies of these sockets, so they are shut down and not only closed."""

    def __init__(self, surroundings: Surroundings | None = None) -> None:
        self.surroundings = surroundings or Surroundings.now()
        with explaining():
            self._child = _Child(self.surroundings)
        self._has_spoken = False
        self._requests: set[socket.socket] = set()
        weakref.finalize(self, self._child.close).atexit = False
        _services.add(self)

    def is_alive(self) -> bool:
        """One that was stopped is not."""
        return not self._child.is_dismissed and self._child.is_running()

    def ask(self, request: Request, hear: Callable[[Any], None]) -> Answer | None:
        """None if the service is lost. Leaving early, as on Ctrl-C, cancels the request."""
        ours, theirs = socket.socketpair()
        with ours:
            # Not the default timeout, which the program may have set.
            ours.settimeout(None)
            self._requests.add(ours)
            try:
                with theirs, contextlib.suppress(ConnectionError):
                    control = self._child.control
                    socket.send_fds(control, [b"?"], [theirs.fileno()], socket.MSG_NOSIGNAL)
                with contextlib.suppress(EOFError, ConnectionError):
                    messages.send(ours, request, self._is_worth_a_wait)
                while True:
                    try:
                        message = messages.receive(ours, self._is_worth_a_wait)
                    except (EOFError, ConnectionError):
                        return None
                    self._has_spoken = True
                    if isinstance(message, Answer):
                        return message
                    if message is not None:
                        hear(message)
            finally:
                self._requests.discard(ours)
                with contextlib.suppress(OSError):
                    ours.shutdown(socket.SHUT_RDWR)

    def give_up(self) -> None:
        """End a service that is lost. Raises ConfigError if what was started never was one."""
        was_dismissed, ran_on = self._child.is_dismissed, self._child.is_running()
        status = self._child.end()
        # One that a signal stopped or killed may have been a service that was still starting.
        has_quit = status and status.si_code == os.CLD_EXITED
        has_hung = ran_on and self._child.killed
        if (has_quit or has_hung) and not self._has_spoken and not was_dismissed:
            raise interpreter.unfit(self._child.python, "did not run it (see standard error)")

    def end_if_idle(self) -> None:
        if not self._requests:
            self._child.end()

    def _is_worth_a_wait(self, silent_seconds: float) -> bool:
        return silent_seconds < SILENT_SECONDS and self._child.is_running()


_services: "weakref.WeakSet[ServiceProcess]" = weakref.WeakSet()


@atexit.register
def _end_services() -> None:
    """One that works for a daemon thread is left to see for itself that the program has gone."""
    for service in list(_services):
        service.end_if_idle()


class _Child:
    """The process itself. It is reaped only by `close`, so until then no other gets its id."""

    def __init__(self, surroundings: Surroundings) -> None:
        self.python, self._owner = interpreter.find(), os.getpid()
        self.is_dismissed = self.killed = False
        # How the names of its temporary folders start.
        self._prefix = f"batchjit-sources-{os.urandom(6).hex()}-"
        self.control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            try:
                self._pid = _spawn(self.python, theirs.fileno(), self._prefix, surroundings)
            except OSError:
                self.control.close()
                raise

    def is_running(self) -> bool:
        try:
            return not self._status(os.WEXITED | os.WSTOPPED)
        except ChildProcessError:  # The program has reaped it.
            return False

    def end(self) -> "os.waitid_result | None":
        """Returns in a bounded time, with how the process ended if that is known."""
        if os.getpid() != self._owner:
            return None
        self.is_dismissed, status = True, None
        with contextlib.suppress(OSError):
            self.control.shutdown(socket.SHUT_RDWR)
            _wait_until(lambda: not self.is_running())
            if not self._status(os.WEXITED):
                self.killed = True
                # The group, since a launcher may stand between.
                os.killpg(self._pid, signal.SIGKILL)
                _wait_until(lambda: self._status(os.WEXITED))
            status = self._status(os.WEXITED)
        if not status or status.si_code != os.CLD_EXITED:
            _remove_temporary(self._prefix)
        return status

    def close(self) -> None:
        with self.control, contextlib.suppress(ChildProcessError):
            if self.end():
                os.waitpid(self._pid, os.WNOHANG)

    def _status(self, states: int) -> "os.waitid_result | None":
        return os.waitid(os.P_PID, self._pid, states | os.WNOHANG | os.WNOWAIT)


def _wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PARTING_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)


def _remove_temporary(prefix: str) -> None:
    """What a service that was killed has left."""
    # Python imports nothing more once it is shutting down.
    with contextlib.suppress(ImportError, OSError):
        import shutil
        import tempfile

        for entry in os.scandir(tempfile.gettempdir()):
            if entry.name.startswith(prefix):
                shutil.rmtree(entry.path, ignore_errors=True)


def _spawn(python: str, control: int, prefix: str, surroundings: Surroundings) -> int:
    arguments = str(IDLE_SECONDS), prefix, surroundings.folder
    # Popen waits for a pipe to close, which another thread's fork could hold open for ever.
    return os.posix_spawn(
        python,
        [python, "-P", "-m", "batchjit.demand.service", *arguments],
        surroundings.environment | {interpreter.MARK: python},
        file_actions=[
            (os.POSIX_SPAWN_DUP2, control, 0),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
        ],
        # Ctrl-C goes to the program alone.
        setpgroup=0,
        setsigmask=(),
        setsigdef=[signal.SIGCHLD],
    )
