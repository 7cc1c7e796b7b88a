"""The program's side: start a service when one is needed, and put requests to it."""

import contextlib
import ctypes
import os
import signal
import socket
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import msgspec

from batchjit import events, options
from batchjit.demand import messages
from batchjit.demand.messages import Answer, Request
from batchjit.errors import BuildError, explained
from batchjit.manifest.load import Origin
from batchjit.options import Options
from batchjit.text import absolute

# After this long without a request, the service ends, and its compilers and PCHs with it.
IDLE_SECONDS = 60.0
# A service may be killed, or end for idleness just as a request arrives.
_TRIES = 3
_MAJOR, _MINOR = 75, 76

OnEvent = Callable[[dict[str, Any]], None]


class Client:
    """Any thread may use it, and so may a fork, which gets a service of its own."""

    def __init__(self, origin: Origin | str, chosen: Options, on_event: OnEvent | None) -> None:
        self._origin, self._options, self._on_event = origin, chosen, on_event
        # By the id of the process that they belong to.
        self._locks: dict[int, threading.Lock] = {}
        self._services: dict[int, _Service] = {}
        self._said: set[str] = set()

    def make(
        self,
        module: str,
        variants: list[dict[str, str]],
        sources: Any,
        kernel: str | None,
        gpu: int | None,
    ) -> list[tuple[dict[str, Any], bytes] | None]:
        """See `Compiler` in the loader."""
        fields = module, tuple(variants), sources, kernel, gpu, _gpus_in_use()
        made: list[tuple[dict[str, Any], bytes] | None] = self.ask("make", *fields)
        return made

    def ask(self, verb: Any, *fields: Any) -> Any:
        request, lost = Request(verb, self._origin, self._options, *fields), None
        for _ in range(_TRIES):
            try:
                service = self._service(lost)
                answer = service.ask(request, self._hear)
            except _Unstarted as error:
                raise explained(error.args[0]) from None
            if answer and answer.error:
                raise answer.error
            if answer:
                return answer.value
            lost = service
        raise BuildError(
            f"the process that compiles ended {_TRIES} times without an answer; see standard"
            " error, and run `batchjit doctor`"
        )

    def _service(self, lost: "_Service | None") -> "_Service":
        process = os.getpid()
        with self._locks.setdefault(process, threading.Lock()):
            held = self._services.get(process)
            if held is None or held is lost or not held.is_alive():
                held = self._services[process] = _Service()
            return held

    def _hear(self, event: events.Event) -> None:
        if self._options.json:
            print(msgspec.json.encode(event).decode(), flush=True)
        if self._on_event:
            self._on_event(msgspec.to_builtins(event))
        elif isinstance(event, events.Explained):
            self._say(f"{event.title()}: {'; '.join(each.text for each in event.reasons)}")
        elif isinstance(event, events.Notice):
            self._say(f"warning: {event.message}")

    def _say(self, line: str) -> None:
        if line not in self._said and sys.stderr:
            self._said.add(line)
            print(f"batchjit: {line}", file=sys.stderr)


def for_package(sources: str) -> Client:
    """For the loader in a package. The profile and -D are those of the package's build."""
    return Client(sources, options.resolve({}), None)


class _Unstarted(Exception):
    """Holds the OSError, to tell it from one that `on_event` raises."""


class _Service:
    """A fork holds copies of these sockets, so they are shut down and not only closed."""

    def __init__(self) -> None:
        try:
            self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                self._pid = _spawn(theirs.fileno())
        except OSError as error:
            raise _Unstarted(error) from None
        weakref.finalize(self, _end, self._control, self._pid, os.getpid())

    def is_alive(self) -> bool:
        try:
            return not os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:  # The program has reaped it.
            return False

    def ask(self, request: Request, hear: events.Listener) -> Answer | None:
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


def _gpus_in_use() -> tuple[int, ...]:
    """This thread's GPU, or else all. It never starts CUDA, which would spoil it for a fork."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return ()

    def number(function: Any, *arguments: int) -> int | None:
        found = ctypes.c_int()
        return None if function(ctypes.byref(found), *arguments) else found.value

    current = number(driver.cuCtxGetDevice)
    devices = range(number(driver.cuDeviceGetCount) or 0) if current is None else [current]
    pairs = [[number(driver.cuDeviceGetAttribute, k, d) for k in (_MAJOR, _MINOR)] for d in devices]
    return tuple(sorted({major * 10 + (minor or 0) for major, minor in pairs if major}))
