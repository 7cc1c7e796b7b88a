"""The fork server: it loads the libraries, reserves the PCH heap, and never compiles.

Its workers all have the heap at one address, which is what lets them use each other's PCH files.
It has one thread, so forking is safe. When the parent closes a worker's socket, the worker is
killed; when it closes the control socket, or dies, everything goes, the scratch folder included.
"""

import contextlib
import gc
import os
import resource
import select
import shutil
import signal
import socket
import sys
from typing import NoReturn

import msgspec

from batchjit_workers import framing, protocol
from batchjit_workers.files import job_folder
from batchjit_workers.libc import die_with_parent
from batchjit_workers.process import worker


class Server:
    def __init__(self, control: socket.socket, compilers: worker.Compilers) -> None:
        self._control = control
        self._compilers = compilers
        self._workers: dict[int, socket.socket] = {}
        self._poll = select.poll()
        self._wakeup, signalled = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._poll.register(control, select.POLLIN)
        self._poll.register(self._wakeup, select.POLLIN)

    def run(self) -> None:
        while True:
            ready = {descriptor for descriptor, _ in self._poll.poll()}
            for pid, connection in self._workers.items():
                if connection.fileno() in ready:
                    self._poll.unregister(connection)
                    os.kill(pid, signal.SIGKILL)
            if self._wakeup in ready:
                os.read(self._wakeup, 4096)
                self._reap()
            if self._control.fileno() in ready:
                message, descriptors, _, _ = socket.recv_fds(self._control, 4096, 1)
                if not message:
                    return
                fork = msgspec.msgpack.decode(message, type=protocol.Fork)
                self._fork(fork.heap_bytes, socket.socket(fileno=descriptors[0]))

    def stop(self) -> None:
        for pid in self._workers:
            os.kill(pid, signal.SIGKILL)
        for pid in self._workers:
            os.waitpid(pid, 0)

    def _fork(self, heap_bytes: int, connection: socket.socket) -> None:
        if heap_bytes:
            self._compilers.heap.resize(heap_bytes)
        server = os.getpid()
        try:
            pid = os.fork()
        except OSError as error:
            # Silence would mean that the server itself is gone.
            refusal = protocol.fault(f"cannot start a worker: {error.strerror}; lower --jobs")
            with connection, contextlib.suppress(OSError):
                connection.send(framing.frame(refusal), socket.MSG_DONTWAIT)
            return
        if pid == 0:
            self._work(server, connection, heap_bytes)
        self._workers[pid] = connection
        self._poll.register(connection, select.POLLRDHUP)

    def _work(self, server: int, connection: socket.socket, heap_bytes: int) -> NoReturn:
        try:
            die_with_parent()
            if os.getppid() == server:
                signal.set_wakeup_fd(-1)
                for other in (self._control, *self._workers.values()):
                    other.close()
                limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
                if limited and not heap_bytes:
                    # A plain compile gets all the address space that it would have without PCHs.
                    self._compilers.heap.resize(0)
                with contextlib.suppress(OSError):
                    os.chdir(os.environ["TMPDIR"])
                worker.capture_standard_error()
                self._compilers.serve(connection)
        finally:
            os._exit(1)

    def _reap(self) -> None:
        while self._workers:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            shutil.rmtree(job_folder(pid), ignore_errors=True)
            with self._workers.pop(pid) as connection:
                with contextlib.suppress(KeyError):
                    self._poll.unregister(connection)
                with contextlib.suppress(OSError):
                    farewell = protocol.Exit(os.waitstatus_to_exitcode(status))
                    connection.send(framing.frame(farewell), socket.MSG_DONTWAIT)


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        server = Server(control, worker.Compilers(protocol.Libraries(*sys.argv[2:])))
        # Keep the collector from touching, and so copying, every page in every worker.
        gc.freeze()
        try:
            server.run()
        finally:
            server.stop()
    finally:
        shutil.rmtree(os.environ["TMPDIR"], ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
