"""Run jobs on a Dask cluster. Each Dask worker is a host, with a lane for each of its threads.

The scheduler picks the host, because it knows where the PCHs are. Dask need not obey:
if the host is lost, Dask runs the job elsewhere, where it compiles without the PCH.
"""

import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
import msgspec

from batchjit.errors import BuildError, ConfigError
from batchjit.options import Options
from batchjit.plan.jobs.base import KEY_VERSION, Job
from batchjit.run.hosts.dask.bundle import Bundle
from batchjit.run.hosts.host import Host, Room
from batchjit.run.hosts.server import WorkerDied
from batchjit.run.scheduler import Scheduler
from batchjit.snapshot import Snapshot, is_toolkits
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


class Node(Host):
    def __init__(self, cluster: "Cluster", address: str, name: str, cores: int, room: Room) -> None:
        super().__init__(name, cores, room)
        self.address = address
        self._spent_pchs: list[str] = []
        self._cluster = cluster

    def takes(self, job: Job) -> bool:
        return job.travels()

    async def run(self, request: Request, timeout: float | None) -> Reply:
        spent, self._spent_pchs = self._spent_pchs, []
        return await self._cluster.run(self, request, timeout, spent)

    def delete_pch(self, file: str) -> None:
        # It goes with the next job, which is before any new PCH needs the room.
        self._spent_pchs.append(file)

    def why_it_differs(self, name: str) -> str:
        if is_toolkits(name):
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
        self._toolchain, self._bundle = toolchain, bundle
        self._scheduler, self._forget, self._notice = scheduler, forget, notice
        self._name = f"build-{os.urandom(8).hex()}"
        self._nodes: dict[str, Node] = {}
        self._met: set[str] = set()
        self._refusals: dict[str, str] = {}
        self._submitted = 0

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

    async def look(self) -> None:
        try:
            workers = (await self._client.scheduler.identity(n_workers=-1))["workers"]
        except Exception as error:
            raise BuildError(f"lost the Dask scheduler at {self._address}: {error}") from None
        for address in self._nodes.keys() - workers.keys():
            self._drop(address)
        self._met &= workers.keys()
        async with anyio.create_task_group() as group:
            for address in workers.keys() - self._met:
                self._met.add(address)
                facts = workers[address]
                group.start_soon(self._join, address, str(facts["name"]), facts["nthreads"])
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
        ours, bundle = self._toolchain.versions()["nvrtc"], self._bundle
        try:
            greeting = await self._call(address, node.greet, ours, list(bundle.contents))
            if greeting.identity != (KEY_VERSION, self._toolchain.identity):
                raise ConfigError(
                    f"it has another build of the compilers or of batchjit (NVRTC {greeting.nvrtc}"
                    f" there, {ours} here); install the same wheels on both"
                )
            contents = {key: bundle.contents[key] for key in greeting.missing}
            await self._call(address, node.receive, contents, bundle.files, bundle.folders)
        except Exception as error:
            lost = isinstance(error, OSError | KeyError) and not getattr(error, "errno", None)
            if lost:  # It left in mid-greeting, or will be greeted again.
                self._met.discard(address)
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
        message = msgspec.msgpack.encode(request)
        while True:
            self._submitted += 1
            future = self._client.submit(
                node.run,
                *(self._name, message, source, timeout, spent),
                key=f"batchjit-{self._name[6:]}{self._submitted:08x}",
                workers=[host.address]
                if host.address in self._nodes
                else list(self._nodes) or None,
                allow_other_workers=True,
            )
            try:
                outcome, value = await future
            except Exception as error:
                raise WorkerDied(f"was lost on the cluster: {error!r}") from None
            finally:
                future.release()
            if outcome == "reply":
                return msgspec.msgpack.decode(value, type=Reply)
            if outcome != "unknown":
                raise TimeoutError if outcome == "timeout" else WorkerDied(value)
            if value in self._nodes:  # Its lease ran out, so it is greeted again.
                self._drop(value)
                self._met.discard(value)
            await anyio.sleep(_POLL_SECONDS)
