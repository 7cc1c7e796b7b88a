"""What a program and its service say to each other. Both run the same batchjit."""

import pickle
import select
import socket
import struct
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
    # A GPU that needs an image, whatever the options say.
    gpu: int | None = None
    # The GPUs that the program uses, if it has started CUDA.
    in_use: tuple[int, ...] = ()


class Answer(NamedTuple):
    """The last message about a request. Events come before it."""

    value: Any = None
    error: BaseException | None = None


def send(connection: socket.socket, message: object) -> None:
    body = pickle.dumps(message)
    # A program may have asked to die of SIGPIPE.
    connection.sendall(_SIZE.pack(len(body)) + body, socket.MSG_NOSIGNAL)


def receive(connection: socket.socket, is_alive: Callable[[], bool]) -> Any:
    """Raises EOFError if the other side has gone."""

    def read(size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if waiting.poll(TICK_SECONDS * 1000):
                data += (chunk := connection.recv(min(size - len(data), 1 << 20)))
                if not chunk:
                    raise EOFError
            elif not is_alive():
                raise EOFError
        return data

    waiting = select.poll()
    waiting.register(connection, select.POLLIN)
    return pickle.loads(read(_SIZE.unpack(read(_SIZE.size))[0]))
