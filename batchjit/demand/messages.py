"""What a program and its service say to each other. Both run the same batchjit."""

import contextlib
import pickle
import select
import socket
import struct
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from batchjit.manifest.load import Origin
    from batchjit.options import Options
    from batchjit_workers.protocol import Reads

# How often one who waits looks whether the other side still lives.
TICK_SECONDS = 0.25
_SIZE = struct.Struct("<Q")


class Inputs(NamedTuple):
    """The user's files, as they were when a module was made."""

    states: "Reads"
    globs: dict[str, list[str]]


class Request(NamedTuple):
    verb: Literal["modules", "variants", "make", "is_current"]
    # A manifest, or the path of a package's archive of sources.
    origin: "Origin | str"
    options: "Options"
    module: str = ""
    variants: tuple[dict[str, str], ...] = ()
    # What an earlier entry was made from, and the new ones must agree with: the state of the
    # user's files, or the checksum of a package's archive.
    made_from: Inputs | str | None = None
    kernel: str | None = None
    # A compute capability, such as 90, that needs an image whatever the options say.
    gpu: int | None = None
    # Those of the GPUs that the program uses, if it has started CUDA.
    in_use: tuple[int, ...] = ()


class Answer(NamedTuple):
    """The last message about a request. Before it come events, and None as a sign of life."""

    value: Any = None
    error: BaseException | None = None


# Whether to go on waiting, given the seconds for which nothing has moved.
Patience = Callable[[float], bool]


def send(connection: socket.socket, message: object, patience: Patience) -> None:
    """Raises EOFError if the patience ends."""
    rest = _framed(message)
    while rest:
        _wait(connection, select.POLLOUT, patience)
        _send_some(connection, rest)


def receive(connection: socket.socket, patience: Patience) -> Any:
    """Raises EOFError if the other side has gone, or the patience ends."""

    def read(size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            _wait(connection, select.POLLIN, patience)
            data += (chunk := connection.recv(min(size - len(data), 1 << 20)))
            if not chunk:
                raise EOFError
        return data

    return pickle.loads(read(_SIZE.unpack(read(_SIZE.size))[0]))


class Outbox:
    """Sends without waiting: a paused program reads nothing, and others may wait for its work."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._unsent = connection, bytearray()
        self._lock = threading.Lock()

    def put(self, message: object) -> None:
        with self._lock:
            self._unsent += _framed(message)
            self._send()

    def show_life(self) -> None:
        with self._lock:
            self._unsent = self._unsent or _framed(None)
            self._send()

    def drain(self) -> None:
        """Wait until all is sent, or the connection has ended."""
        while self._unsent:
            _wait(self._connection, select.POLLOUT, lambda seconds: True)
            with self._lock:
                self._send()

    def _send(self) -> None:
        try:
            _send_some(self._connection, self._unsent)
        except OSError:
            # The main thread sees that the program has hung up, and stops the work.
            self._unsent.clear()


def _framed(message: object) -> bytearray:
    body = pickle.dumps(message)
    return bytearray(_SIZE.pack(len(body)) + body)


def _send_some(connection: socket.socket, data: bytearray) -> None:
    """Send what fits now, and take it off `data`."""
    with contextlib.suppress(BlockingIOError):
        # A program may have asked to die of SIGPIPE.
        del data[: connection.send(data, socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)]


def _wait(connection: socket.socket, event: int, patience: Patience) -> None:
    poll, seconds = select.poll(), 0.0
    poll.register(connection, event)
    while not poll.poll(TICK_SECONDS * 1000):
        # Not by the clock, which runs on while both sides are paused.
        seconds += TICK_SECONDS
        if not patience(seconds):
            raise EOFError
