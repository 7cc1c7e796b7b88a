"""One toolchain with all that runs it: its fork server, its hosts and their PCHs.

It can outlive a build. Its parts are imported and made on first use, since most builds have
nothing to do.
"""

import contextlib
import functools
import os
import time
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

import msgspec

from batchjit.cache.store import Store
from batchjit.errors import ConfigError
from batchjit.options import Options
from batchjit.plan.jobs.base import Job
from batchjit.run.hosts.travel import travels
from batchjit.snapshot import Snapshot
from batchjit.toolchain import installation
from batchjit.toolchain.installation import Installation, Toolchain
from batchjit.toolchain.nvcc import NvccFinder
from batchjit_workers.files import digest
from batchjit_workers.protocol import Abilities, Reply, Request

if TYPE_CHECKING:
    from batchjit.run.hosts.host import Host
    from batchjit.run.hosts.local import LocalHost
    from batchjit.run.hosts.server import ForkServer
    from batchjit.run.pch.pool import PchPool
    from batchjit.run.scheduler import Scheduler

_IDENTIFIED = msgspec.msgpack.Decoder(tuple[str, Abilities])


class Compilers:
    def __init__(
        self,
        found: Installation,
        store: Store,
        options: Options,
        *,
        lasting: bool = False,
        open_ended: bool = False,
        check: Callable[[], None] = lambda: None,
        toolchain: Toolchain | None = None,
    ) -> None:
        """Lasting compilers keep their PCHs for the next build. `check` may raise to stop this."""
        self._found, self._options, self._lasting = found, options, lasting
        self._open_ended = open_ended
        self._signature = installation.signature(found.libraries)
        try:
            self.toolchain = toolchain or self._identify(store, check)
        except BaseException:
            self.close()
            raise

    def are(self, found: Installation) -> bool:
        """Whether these are still the very files that are installed."""
        return (found, installation.signature(found.libraries)) == (self._found, self._signature)

    @functools.cached_property
    def server(self) -> "ForkServer":
        from batchjit.run.hosts.server import ForkServer

        return ForkServer(self._found.libraries)

    @functools.cached_property
    def pchs(self) -> "PchPool":
        from batchjit.run.pch.pool import PchPool

        return PchPool(lasting=self._lasting, open_ended=self._open_ended)

    @functools.cached_property
    def _local(self) -> "LocalHost":
        from batchjit.run.hosts.local import LocalHost

        options = self._options
        return LocalHost(
            self.server,
            options.jobs,
            options.max_memory,
            clustered=bool(options.dask),
            forget_pchs=self.pchs.forget,
        )

    @contextlib.asynccontextmanager
    async def serving(
        self,
        pending: list[Job],
        snapshot: Snapshot,
        notice: Callable[[str], None],
        scheduler: "Scheduler[Job, Host]",
    ) -> AsyncIterator[None]:
        """Lend the hosts to a scheduler. Afterwards no worker is left, but the PCHs are."""

        def withheld() -> None:
            if pending and not self._options.jobs:
                notice(
                    "make does not share its job slots with this command, which uses every CPU;"
                    " start the recipe with `+`, or give --jobs"
                )

        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(
                self._local.slots.shared(scheduler.reconsider, withheld)
            )
            self._local.catch_up()
            stack.callback(self._local.rest)
            scheduler.add_machine(self._local)
            travelling = [job for job in pending if travels(job)] if self._options.dask else []
            if self._options.dask and any(
                job.recipe and job.module.settings.compiler == "nvcc" for job in pending
            ):
                notice("nvcc's compiles stay on this machine, since they need its host compiler")
            if travelling:
                from batchjit.run.hosts.dask import cluster

                nodes = cluster.serving(
                    self._options,
                    self.toolchain,
                    self.pchs.forget,
                    scheduler,
                    travelling,
                    snapshot,
                    notice,
                )
                await stack.enter_async_context(nodes)
            yield

    def ask(self, request: Request, check: Callable[[], None]) -> Reply:
        """Put a question about the toolchain. `check` may raise to end the wait."""
        return self.server.ask(request, self._options.timeout, check)

    def close(self) -> None:
        """Kill every worker, and remove every PCH."""
        if "server" in vars(self):
            self.server.close()

    def _identify(self, store: Store, check: Callable[[], None]) -> Toolchain:
        """Hash and probe the libraries, unless that was done for these very files before."""
        key = digest(self._signature.encode())
        if known := store.load("toolchain", key, _IDENTIFIED):
            identity, abilities = (lambda: known[0]), known[1]
        else:
            identity, abilities = self._meet(store, key, check)
        if abilities.nvrtc < installation.OLDEST:
            raise ConfigError(
                "NVRTC {}.{} is older than 12.6; run: ".format(*abilities.nvrtc)
                + installation.install_command(list(installation.PARTS), "12.9")
            )
        return Toolchain(self._found, abilities, identity, NvccFinder(self._found.wanted, store))

    def _meet(
        self, store: Store, key: str, check: Callable[[], None]
    ) -> tuple[Callable[[], str], Abilities]:
        """Probe new libraries. Their hashing goes on in the background, beside the compiles."""
        from concurrent.futures import ThreadPoolExecutor

        libraries = self._found.libraries
        newest = max(os.stat(path).st_ctime for path in msgspec.structs.astuple(libraries))
        # A file that changed within the clock's resolution could change again unseen.
        settled = time.time() - newest > 2
        self.server.start()
        threads = ThreadPoolExecutor()
        hashing = threads.submit(installation.fingerprint, libraries)
        threads.shutdown(wait=False)
        abilities = self._probe(check)

        @functools.cache
        def identity() -> str:
            if settled:
                store.save("toolchain", key, (hashing.result(), abilities))
            return hashing.result()

        return identity, abilities

    def _probe(self, check: Callable[[], None]) -> Abilities:
        # A new toolchain means work, so its modules are imported while the server starts.
        from batchjit.run import loop

        loop.warm_up()
        return self.server.probe(self._options.timeout, check)
