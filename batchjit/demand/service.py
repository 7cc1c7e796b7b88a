"""The process that compiles for one library of a program. Each request gets a thread.

It ends, and takes the compilers with it, when the program does or has long asked for nothing.
"""

import contextlib
import functools
import os
import select
import socket
import sys
import threading
import time
import traceback

from batchjit.demand import messages
from batchjit.demand.messages import Answer
from batchjit.demand.requests import Responder
from batchjit.errors import BatchjitError, BuildError, explained
from batchjit.loader import LoadError
from batchjit.run.control import Background, Control


def _serve(responder: Responder, connection: socket.socket, control: Control) -> None:
    def tell(message: object) -> None:
        # The main thread sees that the program has hung up, and stops the work.
        with sending, contextlib.suppress(OSError):
            messages.send(connection, message)

    sending = threading.Lock()
    try:
        answer = Answer(responder.answer(messages.receive(connection, lambda: True), tell, control))
    except Exception as raised:
        error = explained(raised)
        if not isinstance(error, BatchjitError | LoadError) and type(error) is not LookupError:
            error = BuildError("".join(traceback.format_exception(error)))
        answer = Answer(error=error)
    tell(answer)


def _run(listening: socket.socket, responder: Responder, program: int, idle_seconds: float) -> None:
    running: dict[socket.socket, Background] = {}
    poll, last_busy = select.poll(), time.monotonic()
    poll.register(listening, select.POLLIN)
    try:
        # A fork of the program may keep the socket open after the program has died.
        while os.getppid() == program and time.monotonic() - last_busy < idle_seconds:
            ready = dict(poll.poll(messages.TICK_SECONDS * 1000))
            for connection, work in list(running.items()):
                if connection.fileno() in ready:
                    poll.unregister(connection)
                    work.control.stop()
                if work.done.is_set():
                    with connection, contextlib.suppress(KeyError):
                        del running[connection]
                        poll.unregister(connection)
            if listening.fileno() in ready:
                message, descriptors, _, _ = socket.recv_fds(listening, 1, 1)
                if not message:
                    return
                for connection in (socket.socket(fileno=each) for each in descriptors):
                    connection.setblocking(True)
                    poll.register(connection, select.POLLRDHUP)
                    running[connection] = Background(
                        functools.partial(_serve, responder, connection)
                    )
            if running:
                last_busy = time.monotonic()
    finally:
        for connection in (listening, *running):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for work in running.values():
            work.abandon()


def main() -> None:
    # What the program left inheritable, such as a pipe that someone waits on, is not ours to hold.
    for name in os.listdir("/proc/self/fd"):
        if int(name) > 2:
            with contextlib.suppress(OSError):
                os.close(int(name))
    with contextlib.closing(Responder()) as responder:
        _run(socket.socket(fileno=0), responder, int(sys.argv[1]), float(sys.argv[2]))
    os._exit(0)


if __name__ == "__main__":
    main()
