"""The process that compiles for one library of a program. Each request gets a thread.

It ends, and takes the compilers with it, when the program does or has long asked for nothing.
"""

import contextlib
import functools
import os
import select
import signal
import socket
import sys
import time
import traceback
from typing import NamedTuple

from batchjit.demand import messages
from batchjit.demand.messages import Answer, Outbox
from batchjit.demand.requests import Responder
from batchjit.errors import BatchjitError, BuildError, explained
from batchjit.loader import LoadError
from batchjit.run.control import Background, Control
from batchjit.run.hosts import interpreter


class _Running(NamedTuple):
    work: Background
    outbox: Outbox


def _serve(
    responder: Responder, connection: socket.socket, outbox: Outbox, control: Control
) -> None:
    try:
        request = messages.receive(connection, lambda seconds: True)
        answer = Answer(responder.answer(request, outbox.put, control))
    except Exception as raised:
        error = explained(raised)
        if not isinstance(error, BatchjitError | LoadError) and type(error) is not LookupError:
            error = BuildError("".join(traceback.format_exception(error)))
        answer = Answer(error=error)
    outbox.put(answer)
    outbox.drain()


def _run(listening: socket.socket, responder: Responder, idle_seconds: float) -> None:
    running: dict[socket.socket, _Running] = {}
    poll, last_busy, parent = select.poll(), time.monotonic(), os.getppid()
    poll.register(listening, select.POLLIN)
    try:
        # A fork of the program may keep the socket open after the program has died.
        while os.getppid() == parent and time.monotonic() - last_busy < idle_seconds:
            ready = dict(poll.poll(messages.TICK_SECONDS * 1000))
            for connection, (work, outbox) in list(running.items()):
                outbox.show_life()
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
                    outbox = Outbox(connection)
                    outbox.show_life()
                    work = Background(functools.partial(_serve, responder, connection, outbox))
                    running[connection] = _Running(work, outbox)
            if running:
                last_busy = time.monotonic()
    finally:
        for connection in (listening, *running):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for work, _ in running.values():
            work.abandon()


def main() -> None:
    del os.environ[interpreter.MARK]
    idle_seconds, prefix, folder = sys.argv[1:]
    # Relative paths in the environment start there.
    with contextlib.suppress(OSError):
        os.chdir(folder)
    # What the program left inheritable, such as a pipe that someone waits on, is not ours to hold.
    for name in os.listdir("/proc/self/fd"):
        if int(name) > 2:
            with contextlib.suppress(OSError):
                os.close(int(name))
    listening, signals = socket.socket(fileno=0), []

    def stop(number: int, frame: object) -> None:
        signals.append(number)
        listening.shutdown(socket.SHUT_RDWR)

    # A service manager sends these to each process of a program.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, stop)
    responder = Responder(prefix)
    try:
        _run(listening, responder, float(idle_seconds))
    finally:
        responder.close(patiently=not signals)
    if signals:
        # The program tells from this that the service was ended, and did not fail.
        signal.signal(signals[0], signal.SIG_DFL)
        signal.raise_signal(signals[0])
    os._exit(0)


if __name__ == "__main__":
    main()
