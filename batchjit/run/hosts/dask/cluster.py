"""Run jobs on a Dask cluster. Each Dask worker is a host, with a lane for each of its threads.

The scheduler picks the host, because it knows where the PCHs are. Dask need not obey:
if the host is lost, Dask runs the job elsewhere, where it compiles without the PCH.
"""

import contextlib
import os
import re
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import anyio
import msgspec

from batchjit.errors import BuildError, ConfigError
from batchjit.plan.jobs.base import KEY_VERSION, Job
from batchjit.plan.jobs.compile import CompileJob
from batchjit.run.hosts.dask.bundle import Bundle
from batchjit.run.hosts.host import Host
from batchjit.run.hosts.server import WorkerDied
from batchjit.run.scheduler import Scheduler
from batchjit.toolchain.installation import Toolchain
from batchjit_workers.protocol import Compile, Reply, Request, View, digest

try:
    import distributed

    from batchjit.run.hosts.dask import node
except ImportError:
    raise ConfigError("--dask needs Dask; run: pip install distributed") from None

if TYPE_CHECKING:
    from batchjit.session import Session

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.5
# A job queue may take a while to bring the first node.
_EMPTY_SECONDS = 600


def _stays_local(job: Job) -> bool:
    return not job.travels()


class Node(Host):
    def __init__(self, cluster: "Cluster", address: str, name: str, cores: int) -> None:
        super().__init__(name, cores, 0)
        self.address = address
        self.spent_pchs: list[str] = []
        self._cluster = cluster

    def takes(self, job: Job) -> bool:
        return not _stays_local(job)

    async def run(self, request: Request, timeout: float | None) -> Reply:
        return await self._cluster.run(self, request, timeout)

    def delete_pch(self, file: str) -> None:
        # It goes with the next job, which is before any new PCH needs the room.
        self.spent_pchs.append(file)


class Cluster:
    def __init__(self, session: "Session", toolchain: Toolchain) -> None:
        self._session, self._toolchain = session, toolchain
        self._address = session.options.dask
        self._name = f"build-{os.urandom(8).hex()}"
        self._nodes: dict[str, Node] = {}
        self._met: set[str] = set()
        self._refusals: dict[str, str] = {}
        self._submitted = 0

    @contextlib.asynccontextmanager
    async def serving(self, scheduler: Scheduler[Job], pending: list[Job]) -> AsyncIterator[None]:
        """Add nodes to the scheduler as they come, and take them away as they go."""
        session = self._session
        if all(map(_stays_local, pending)):
            yield
            return
        session.local.only = _stays_local
        compiles = [job for job in pending if isinstance(job, CompileJob) and not _stays_local(job)]
        self._bundle = Bundle(compiles, session.snapshot, self._toolchain.installation.headers)
        self._scheduler = scheduler
        try:
            self._client: Any = await distributed.Client(
                self._address, asynchronous=True, set_as_default=False, timeout=_CONNECT_SECONDS
            )
        except Exception as error:
            raise ConfigError(
                f"--dask: cannot connect to {self._address} ({error}); check the address, and for"
                " tls:// Dask's TLS settings"
            ) from None
        try:
            async with anyio.create_task_group() as group:
                # All nodes that are there now join first, so that work is shared out among them.
                await self._look()
                group.start_soon(self._keep_looking)
                yield
                group.cancel_scope.cancel()
        finally:
            for each in self._nodes.values():
                session.pchs.forget(each)
            with anyio.move_on_after(_CONNECT_SECONDS, shield=True), contextlib.suppress(Exception):
                try:
                    await self._client.run(node.leave, self._name, on_error="ignore")
                finally:
                    await self._client.close()

    async def _keep_looking(self) -> None:
        manned = time.monotonic()
        while True:
            if self._nodes:
                manned = time.monotonic()
            elif time.monotonic() - manned > _EMPTY_SECONDS:
                raise BuildError(f"{self._address} has had no worker for {_EMPTY_SECONDS} s")
            else:
                self._session.warn(f"waiting for a Dask worker to join {self._address}")
            await anyio.sleep(_POLL_SECONDS)
            await self._look()

    async def _look(self) -> None:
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
                group.start_soon(
                    self._join, Node(self, address, str(facts["name"]), facts["nthreads"])
                )
        if workers and workers.keys() <= self._refusals.keys():
            raise ConfigError("--dask: " + "; ".join(self._refusals[each] for each in workers))
        for refusal in self._refusals.values():
            self._session.warn(refusal)

    def _drop(self, address: str) -> None:
        lost = self._nodes.pop(address)
        self._scheduler.remove_machine(lost)
        self._session.pchs.forget(lost)

    async def _call(self, host: Node, function: Any, *arguments: object) -> Any:
        answers = await self._client.run(function, self._name, *arguments, workers=[host.address])
        return answers[host.address]

    async def _join(self, host: Node) -> None:
        ours, bundle = self._toolchain.versions()["nvrtc"], self._bundle
        try:
            greeting = await self._call(host, node.greet, ours, list(bundle.contents))
            if greeting.identity != (KEY_VERSION, self._toolchain.identity):
                raise ConfigError(
                    f"it has another build of the compilers or of batchjit (NVRTC {greeting.nvrtc}"
                    f" there, {ours} here); install the same wheels on both"
                )
            contents = {key: bundle.contents[key] for key in greeting.missing}
            await self._call(host, node.receive, contents, bundle.files, bundle.folders)
        except Exception as error:
            lost = isinstance(error, OSError | KeyError) and not getattr(error, "errno", None)
            if lost:  # It left in mid-greeting, or will be greeted again.
                self._met.discard(host.address)
            else:
                self._refusals[host.address] = f"refusing the Dask worker {host.name}: {error}"
            return
        host.memory = min(greeting.memory, self._session.options.max_memory or greeting.memory)
        host.pch_budget, host.heap_limit = greeting.pch_budget, greeting.heap_limit
        self._nodes[host.address] = host
        self._scheduler.add_machine(host)

    async def run(self, host: Node, request: Request, timeout: float | None) -> Reply:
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
            spent, host.spent_pchs = host.spent_pchs, []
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

    def explain_stray(self, name: str, host: Host) -> str:
        """Why a node saw a file otherwise than it is here."""
        if re.match("|".join(self._toolchain.installation.headers) or "$^", name):
            return (
                f"the Dask worker {host.name} has another {name}; install the same wheels on both"
            )
        return (
            f"{os.path.normpath(name)} did not travel to the Dask worker {host.name}, which gets"
            " only the sources' folders and the include folders; add its folder to `include_dirs`"
        )
