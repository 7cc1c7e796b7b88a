"""Run requests in workers forked on this machine."""

import contextlib
import os
import resource
import shutil
import socket
import tempfile
from collections.abc import Hashable

import anyio

from batchjit.plan.jobs.base import Job
from batchjit.run.hosts import capacity
from batchjit.run.hosts.host import Host, Room
from batchjit.run.hosts.server import ForkServer, WorkerDied, take_reply
from batchjit.text import GIB, MIB
from batchjit_workers import protocol
from batchjit_workers.protocol import Reply, Request

_SERVER_BYTES = 48 * MIB
# A worker that has grown past this is not kept for another job.
_IDLE_BYTES = 160 * MIB


class Worker:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection = connection
        # What it has compiled with. None while it has only packed fatbins, which leaves no state.
        self.setup: Hashable = None
        self.resident_bytes = 0

    async def ask(self, request: Request) -> Reply:
        rest, buffer = memoryview(protocol.frame(request)), bytearray()
        while rest:
            try:
                rest = rest[self.connection.send(rest) :]
            except BlockingIOError:
                await anyio.wait_writable(self.connection)
            except ConnectionError:
                break
        while (reply := take_reply(buffer, await self._receive())) is None:
            pass
        return reply

    async def _receive(self) -> bytes:
        await anyio.wait_readable(self.connection)
        try:
            return self.connection.recv(1 << 17)
        except ConnectionError:
            return b""

    async def retire(self) -> None:
        """Kill the worker, and wait until its memory is free."""
        with self.connection, contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            while await self._receive():
                pass


class LocalHost(Host):
    def __init__(
        self, server: ForkServer, cores: int | None, memory: int | None, *, clustered: bool = False
    ) -> None:
        """Beside a cluster, it takes only the jobs that do not travel."""
        address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
        room = Room(
            memory=(memory or capacity.memory()) - _SERVER_BYTES,
            pch_bytes=min(shutil.disk_usage(tempfile.gettempdir()).free // 2, 8 * GIB),
            heap_bytes=address_space // 4 if address_space > 0 else 1 << 40,
        )
        super().__init__("local", cores or capacity.cpus(), room)
        self.server = server
        self._clustered = clustered
        self._idle: list[Worker] = []

    def takes(self, job: Job) -> bool:
        return not (self._clustered and job.travels())

    async def run(self, request: Request, timeout: float | None) -> Reply:
        setup = request.setup()
        fitting = [
            each for each in self._idle if request.stateless or (setup and each.setup == setup)
        ]
        if fitting:
            self._idle.remove(fitting[-1])
        while self._idle and (
            len(self._idle) > self.cores
            or sum(each.resident_bytes for each in self._idle) > self.memory - self.memory_in_use
        ):
            try:
                await self._idle.pop(0).retire()
            except BaseException:
                self._idle += fitting[-1:]
                raise
        try:
            worker = fitting[-1] if fitting else Worker(self.server.fork(request.heap_bytes()))
        except OSError as error:
            raise WorkerDied(f"could not start: {error}") from None
        try:
            with anyio.fail_after(timeout):
                reply = await worker.ask(request)
        except BaseException:
            worker.connection.close()
            raise
        worker.setup = setup or worker.setup
        worker.resident_bytes = reply.resident_bytes
        if reply.ok and reply.resident_bytes < _IDLE_BYTES and (setup or request.stateless):
            self._idle.append(worker)
        else:
            await worker.retire()
        return reply

    def delete_pch(self, file: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(f"{self.server.scratch}/{file}")

    def rest(self) -> None:
        """Let the idle workers go. The server and its PCHs stay."""
        while self._idle:
            self._idle.pop().connection.close()
