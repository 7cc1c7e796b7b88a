"""The asynchronous part of a build: the scheduler, its hosts and the remote cache, on one loop."""

import asyncio
import contextlib
from typing import TYPE_CHECKING

import anyio

from batchjit.cache.results import Results
from batchjit.plan.jobs.base import Job
from batchjit.run.control import Control, Picker
from batchjit.run.hosts.local import LocalHost
from batchjit.run.runner import Runner
from batchjit.run.scheduler import Scheduler

if TYPE_CHECKING:
    from batchjit.cache.remote import Remote
    from batchjit.run.hosts.dask.cluster import Cluster


def run(
    pending: list[Job],
    results: Results,
    runner: Runner,
    local: LocalHost,
    remote: "Remote | None",
    cluster: "Cluster | None",
    control: Control,
    *,
    keep_going: bool,
) -> None:
    async def main() -> None:
        async with contextlib.AsyncExitStack() as stack:
            whole = stack.enter_context(anyio.CancelScope())
            fetch = None
            if remote:
                fetch = await stack.enter_async_context(remote.serving(results, runner))
            scheduler = Scheduler(pending, runner, keep_going=keep_going, fetch=fetch)
            scheduler.add_machine(local)
            runner.on_new_offers = scheduler.reconsider

            loop = asyncio.get_running_loop()

            def stop(cancel: Picker | None) -> None:
                if cancel:
                    scheduler.stop(cancel)
                else:
                    whole.cancel()

            control.listen(lambda cancel: loop.call_soon_threadsafe(stop, cancel))
            stack.callback(control.listen, None)
            if cluster:
                await stack.enter_async_context(cluster.serving(scheduler, pending))
            await scheduler.run()

    try:
        anyio.run(main)
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from None
    finally:
        local.rest()
