"""Run jobs on a Dask cluster. Each Dask worker is a host, with a lane for each of its threads.

The scheduler picks the host, because it knows where the PCHs are. If the host is lost, the job is
sent to another, where it compiles without the PCH. That cannot be left to Dask, which never gives
a task that waits for a lost worker to one that joins later.
"""

import asyncio
import contextlib
import logging
import os
import re
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
import msgspec

from batchjit.errors import BuildError, ConfigError
from batchjit.options import Options
from batchjit.plan.jobs.base import Job
from batchjit.run.hosts.dask.bundle import Bundle
from batchjit.run.hosts.dask.demand import Demand
from batchjit.run.hosts.host import Host, Room
from batchjit.run.hosts.server import WorkerDied
from batchjit.run.hosts.travel import travels
from batchjit.run.scheduler import Scheduler
from batchjit.snapshot import Snapshot, belongs_to_toolkit
from batchjit.toolchain.installation import Toolchain
from batchjit_workers.files import digest
from batchjit_workers.protocol import Compile, Reply, Request, View

try:
    import distributed

    from batchjit.run.hosts.dask import node
except ImportError:
    raise ConfigError("--dask needs Dask; run: pip install distributed") from None

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.5
# A job queue may take a while to bring the first node.
_EMPTY_SECONDS = 600
# How long the scheduler may leave every poll unanswered.
_SILENT_SECONDS = 60
# A job that has lost this many nodes may well be what kills them.
_NODE_LIVES = 3
_OTHER_BATCHJIT = "it has another batchjit, or none; install the same one and restart the worker"


@contextlib.asynccontextmanager
async def serving(
    options: Options,
    toolchain: Toolchain,
    forget: Callable[[Host], None],
    scheduler: Scheduler[Job, Host],
    jobs: list[Job],
    snapshot: Snapshot,
    notice: Callable[[str], None],
) -> AsyncIterator[None]:
    """Add nodes to the scheduler as they come, and take them away as they go."""
    bundle = await anyio.to_thread.run_sync(Bundle, jobs, snapshot, toolchain.installation.headers)
    try:
        client = await distributed.Client(
            options.dask, asynchronous=True, set_as_default=False, timeout=_CONNECT_SECONDS
        )
    except Exception as error:
        raise ConfigError(
            f"--dask: cannot connect to {options.dask} ({error}); check the address, and for"
            " tls:// Dask's TLS settings"
        ) from None
    cluster = Cluster(client, options, toolchain, bundle, scheduler, forget, notice)
    # Dask logs a broken connection with a traceback, although it then connects again.
    sender_log = logging.getLogger("distributed.batched")
    level = sender_log.level
    sender_log.setLevel(logging.WARNING)
    try:
        async with anyio.create_task_group() as group:
            # All nodes that are there now join first, so that work is shared out among them.
            await cluster.look()
            group.start_soon(cluster.keep_looking)
            yield
            group.cancel_scope.cancel()
    finally:
        with anyio.move_on_after(_CONNECT_SECONDS, shield=True), contextlib.suppress(Exception):
            await cluster.close()
        sender_log.setLevel(level)


class Node(Host):
    def __init__(self, cluster: "Cluster", address: str, name: str, cores: int, room: Room) -> None:
        super().__init__(name, cores, room)
        self.address = address
        # The jobs that are with it now, those of lost nodes included.
        self.submitted = 0
        self._spent_pchs: list[str] = []
        self._cluster = cluster

    def takes(self, job: Job) -> bool:
        return travels(job)

    async def run(self, request: Request, timeout: float | None) -> Reply:
        spent, self._spent_pchs = self._spent_pchs, []
        return await self._cluster.run(self, request, timeout, spent)

    def delete_pch(self, file: str) -> None:
        # It goes with the next job, which is before any new PCH needs the room.
        self._spent_pchs.append(file)

    def why_it_differs(self, name: str) -> str | None:
        if self._cluster.bundle.is_outdated(name):
            return None
        if belongs_to_toolkit(name):
            return (
                f"the Dask worker {self.name} has another {name}; install the same wheels on both"
            )
        return (
            f"{os.path.normpath(name)} did not travel to the Dask worker {self.name}, which gets"
            " only the sources' folders and the include folders; add its folder to `include_dirs`"
        )


class Cluster:
    def __init__(
        self,
        client: Any,
        options: Options,
        toolchain: Toolchain,
        bundle: Bundle,
        scheduler: Scheduler[Job, Host],
        forget: Callable[[Host], None],
        notice: Callable[[str], None],
    ) -> None:
        self._client, self._address, self._max_memory = client, options.dask, options.max_memory
        self._toolchain, self.bundle = toolchain, bundle
        self._scheduler, self._forget, self._notice = scheduler, forget, notice
        self._name = f"build-{os.urandom(8).hex()}"
        self._nodes: dict[str, Node] = {}
        self._met: set[str] = set()
        self._refusals: dict[str, str] = {}
        self._submitted = 0
        # The jobs that have lost their node, and wait for any other.
        self._stranded = 0
        self._demand = Demand(client, self._name[6:])
        self._answered = time.monotonic()

    async def close(self) -> None:
        for address in list(self._nodes):
            self._drop(address)
        try:
            await self._client.run(node.leave, self._name, on_error="ignore")
        finally:
            await self._client.close()

    async def keep_looking(self) -> None:
        manned = time.monotonic()
        while True:
            if self._nodes:
                manned = time.monotonic()
            elif time.monotonic() - manned > _EMPTY_SECONDS:
                raise BuildError(f"{self._address} has had no worker for {_EMPTY_SECONDS} s")
            else:
                self._notice(f"waiting for a Dask worker to join {self._address}")
            await anyio.sleep(_POLL_SECONDS)
            await self.look()

    async def _poll(self) -> dict[str, Any] | None:
        """Show the backlog, and list the workers. None if the scheduler may yet answer again."""
        try:
            with anyio.fail_after(_SILENT_SECONDS):
                self._demand.show(self._stranded + sum(map(travels, self._scheduler.queued())))
                answer = await self._client.scheduler.identity(n_workers=-1)
        except Exception as error:
            closed = self._client.status == "closed"
            if closed or time.monotonic() - self._answered > _SILENT_SECONDS:
                cause = "it is gone" if closed else str(error) or "it does not answer"
                raise BuildError(f"lost the Dask scheduler at {self._address}: {cause}") from None
            return None
        return dict(answer["workers"])

    async def look(self) -> None:
        workers = await self._poll()
        if workers is None:
            return
        for address in self._nodes.keys() - workers.keys():
            self._drop(address)
        self._met &= workers.keys()
        # A worker's successor may have its address.
        self._refusals = {each: why for each, why in self._refusals.items() if each in workers}
        async with anyio.create_task_group() as group:
            for address in workers.keys() - self._met:
                self._met.add(address)
                facts = workers[address]
                group.start_soon(self._join, address, str(facts["name"]), facts["nthreads"])
        # Sending the files can take long, and is no silence.
        self._answered = time.monotonic()
        if workers and workers.keys() <= self._refusals.keys():
            raise ConfigError("--dask: " + "; ".join(self._refusals[each] for each in workers))
        for refusal in self._refusals.values():
            self._notice(refusal)

    def _drop(self, address: str) -> None:
        lost = self._nodes.pop(address)
        self._scheduler.remove_machine(lost)
        self._forget(lost)

    async def _call(self, address: str, function: Any, *arguments: object) -> Any:
        answers = await self._client.run(function, self._name, *arguments, workers=[address])
        return answers[address]

    async def _join(self, address: str, name: str, cores: int) -> None:
        ours, bundle = self._toolchain.versions()["nvrtc"], self.bundle
        try:
            # No other worker is looked after until this one has answered.
            with anyio.fail_after(_SILENT_SECONDS):
                greeting = await self._call(address, node.greet, ours, list(bundle.contents))
            if greeting.identity[0] != node.CODE:
                raise ConfigError(_OTHER_BATCHJIT)
            if greeting.identity[1] != self._toolchain.identity():
                raise ConfigError(
                    f"it has another build of the compilers (NVRTC {greeting.nvrtc} there,"
                    f" {ours} here); install the same wheels on both"
                )
            contents = {key: bundle.contents[key] for key in greeting.missing}
            await self._call(address, node.receive, contents, bundle.files, bundle.folders)
        except Exception as error:
            lost = isinstance(error, OSError | KeyError) and not getattr(error, "errno", None)
            if lost or isinstance(error, ConnectionError) or self._client.status != "running":
                # It left in mid-greeting, or will be greeted again.
                self._met.discard(address)
            # It could not take the call. Dask passes some of these errors on as text.
            elif re.search("(ModuleNotFound|Import|Attribute|Type)Error", repr(error)):
                self._refusals[address] = (
                    f"refusing the Dask worker {name}: {_OTHER_BATCHJIT} ({error})"
                )
            else:
                self._refusals[address] = f"refusing the Dask worker {name}: {error}"
            return
        memory = min(greeting.room.memory, self._max_memory or greeting.room.memory)
        self._nodes[address] = Node(
            self, address, name, cores, greeting.room._replace(memory=memory)
        )
        self._scheduler.add_machine(self._nodes[address])

    async def run(
        self, host: Node, request: Request, timeout: float | None, spent: list[str]
    ) -> Reply:
        source = ""
        if isinstance(request, Compile):
            # The text has travelled already, and each node has toolkit headers of its own.
            source, toolkit = digest(request.text), self._toolchain.installation.headers
            aliases = {k: "" if k in toolkit else v for k, v in request.view.aliases.items()}
            request = msgspec.structs.replace(
                request, text=b"", view=View(request.view.root, aliases)
            )
        message, lives = msgspec.msgpack.encode(request), _NODE_LIVES
        while lives:
            host = await self._present(host)
            outcome, value = await self._submit(host, message, source, timeout, spent)
            if outcome == "reply":
                return msgspec.msgpack.decode(value, type=Reply)
            if outcome == "lost":
                lives -= 1
            elif outcome not in ("unknown", "cut off"):
                raise TimeoutError if outcome == "timeout" else WorkerDied(value)
            if value in self._nodes:  # Its lease ran out, so it is greeted again.
                self._drop(value)
                self._met.discard(value)
            await anyio.sleep(_POLL_SECONDS)
        raise WorkerDied(f"was lost with {_NODE_LIVES} Dask workers in turn; see their logs")

    async def _present(self, host: Node) -> Node:
        """The host, or else the least busy node. `keep_looking` ends a wait that is too long."""
        self._stranded += 1
        try:
            while not self._nodes:
                await anyio.sleep(_POLL_SECONDS)
        finally:
            self._stranded -= 1
        return self._nodes.get(host.address) or min(
            self._nodes.values(), key=lambda each: each.submitted / each.cores
        )

    async def _submit(self, host: Node, *arguments: object) -> tuple[str, Any]:
        """As `node.run`, "lost" with the host, or "cut off" from the scheduler, maybe for good."""
        if self._client.status != "running":
            return "cut off", None
        self._submitted += 1
        future = self._client.submit(
            node.run,
            *(self._name, *arguments),
            key=f"batchjit-{self._name[6:]}{self._submitted:08x}",
            workers=[host.address],
            allow_other_workers=True,
        )
        # Never cancelled, since Dask fetches several results in one step. The release ends it.
        result = asyncio.ensure_future(future)
        result.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
        host.submitted += 1
        try:
            while not result.done():
                if self._nodes.get(host.address) is not host:
                    return "lost", None
                await asyncio.wait([result], timeout=_POLL_SECONDS)
            outcome, value = result.result()
        except Exception as error:
            broken = isinstance(error, OSError) and future.status != "error"
            if broken or getattr(error, "reason", None) == "scheduler-connection-lost":
                return "cut off", None
            raise WorkerDied(f"was lost on the cluster: {error!r}") from None
        finally:
            host.submitted -= 1
            future.release()
        return outcome, value
