"""Run requests in workers forked on this machine."""

import contextlib
import os
import resource
import shutil
import socket
import tempfile
from collections.abc import Awaitable, Callable, Hashable

import anyio

from batchjit.plan.jobs.base import Job
from batchjit.run.hosts import capacity
from batchjit.run.hosts.host import Host, Room
from batchjit.run.hosts.jobserver import Slots
from batchjit.run.hosts.server import (
    SERVER_LIVES,
    TICK_SECONDS,
    ForkServer,
    ServerLost,
    WorkerDied,
    take_reply,
)
from batchjit.run.hosts.travel import travels
from batchjit.text import GIB, MIB
from batchjit_workers import framing
from batchjit_workers.protocol import Reply, Request

_SERVER_BYTES = 48 * MIB
# A worker that has grown past this is not kept for another job.
_IDLE_BYTES = 160 * MIB


class Worker:
    def __init__(self, server: ForkServer, heap_bytes: int) -> None:
        self.connection = server.fork(heap_bytes)
        self.connection.setblocking(False)
        self._server, self.generation = server, server.generation
        # What it has compiled with. None while it has only packed fatbins, which leaves no state.
        self.setup: Hashable = None
        self.resident_bytes = 0

    async def ask(self, request: Request) -> Reply:
        rest, buffer = memoryview(framing.frame(request)), bytearray()
        while rest:
            try:
                rest = rest[self.connection.send(rest) :]
            except BlockingIOError:
                await self._wait(anyio.wait_writable)
            except ConnectionError:
                break
        while (reply := take_reply(buffer, await self._receive())) is None:
            pass
        return reply

    async def _wait(self, ready: Callable[[socket.socket], Awaitable[None]]) -> None:
        while True:
            with anyio.move_on_after(TICK_SECONDS):
                return await ready(self.connection)
            if not self._server.sound(self.generation):
                raise ServerLost

    async def _receive(self) -> bytes:
        await self._wait(anyio.wait_readable)
        try:
            return self.connection.recv(1 << 17)
        except ConnectionError:
            return b""

    async def retire(self) -> None:
        """Kill the worker, and wait until its memory is free."""
        with self.connection, contextlib.suppress(OSError, ServerLost), anyio.move_on_after(5):
            self.connection.shutdown(socket.SHUT_WR)
            while await self._receive():
                pass


class LocalHost(Host):
    is_local = True

    def __init__(
        self,
        server: ForkServer,
        cores: int | None,
        memory: int | None,
        *,
        clustered: bool = False,
        forget_pchs: Callable[[Host], None] = lambda host: None,
    ) -> None:
        """Beside a cluster, it takes only the jobs that do not travel."""
        address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
        room = Room(
            memory=(memory or capacity.memory()) - _SERVER_BYTES,
            pch_bytes=min(shutil.disk_usage(tempfile.gettempdir()).free // 2, 8 * GIB),
            heap_bytes=address_space // 4 if address_space > 0 else 1 << 40,
        )
        super().__init__("local", cores or capacity.cpus(), room)
        self.server, self.slots = server, Slots()
        self._clustered, self._forget_pchs = clustered, forget_pchs
        self._generation = server.generation
        self._idle: list[Worker] = []

    def hold(self, cores: int) -> bool:
        return self.slots.hold(cores)

    def takes(self, job: Job) -> bool:
        return not (self._clustered and travels(job))

    def catch_up(self) -> bool:
        """Let go of what a lost server held, and say whether one was lost."""
        if not self.server.sound(self.server.generation):
            self.server.close()
        if lost := self._generation != self.server.generation:
            self._generation = self.server.generation
            self.rest()
            self._forget_pchs(self)
        return lost

    async def run(self, request: Request, timeout: float | None) -> Reply:
        for _ in range(SERVER_LIVES):
            if self.catch_up() and request.heap_bytes():
                break
            with contextlib.suppress(ServerLost):
                return await self._run(request, timeout)
            # A PCH does not outlive its server, so such a job must go on without it.
            if request.heap_bytes():
                break
        self.catch_up()
        raise ServerLost(self.server.last_words)

    async def _run(self, request: Request, timeout: float | None) -> Reply:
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
            worker = fitting[-1] if fitting else Worker(self.server, request.heap_bytes())
        except OSError as error:
            raise WorkerDied(f"could not start: {error}") from None
        try:
            with anyio.fail_after(timeout):
                reply = await worker.ask(request)
            # Without its scratch folder a worker fails, whatever the job.
            if not reply.image and not self.server.sound(worker.generation):
                raise ServerLost
        except BaseException as error:
            worker.connection.close()
            if isinstance(error, ServerLost):
                # A dying server closes its sockets a moment before it counts as dead.
                self.server.discard(worker.generation)
            raise
        worker.setup = setup or worker.setup
        worker.resident_bytes = reply.resident_bytes
        # After any other outcome the compiler may have stopped half-way.
        is_clean = reply.image and (setup or request.stateless)
        reusable = is_clean and worker.generation == self._generation
        if reusable and reply.resident_bytes < _IDLE_BYTES:
            self._idle.append(worker)
        else:
            await worker.retire()
        return reply

    def pch_path(self, file: str) -> str:
        return f"{self.server.scratch}/{file}"

    def delete_pch(self, file: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self.pch_path(file))

    def rest(self) -> None:
        """Let the idle workers go. The server and its PCHs stay."""
        while self._idle:
            self._idle.pop().connection.close()
