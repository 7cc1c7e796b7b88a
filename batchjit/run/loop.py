"""The asynchronous part of a build: the scheduler, its hosts and the remote cache, on one loop."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator

import anyio

from batchjit.cache.results import Tier
from batchjit.errors import BatchjitError
from batchjit.plan.jobs.base import Job
from batchjit.run.control import Control
from batchjit.run.hosts.host import Host
from batchjit.run.runner import Runner
from batchjit.run.scheduler import Scheduler

Serving = contextlib.AbstractAsyncContextManager


def warm_up() -> None:
    """anyio takes 40 ms to import its backend, which is best spent while the fork server starts."""
    anyio.run(anyio.sleep, 0)


def run(
    pending: list[Job],
    remote: Serving[Tier | None],
    make_runner: Callable[[Tier | None], Runner],
    hosts: Callable[[Scheduler[Job, Host]], Serving[None]],
    control: Control,
    reads_any: Callable[[set[str], Job], bool],
    *,
    keep_going: bool,
) -> dict[str, Host]:
    """Run the jobs until they are done, one fails, or `control` says so.

    `reads_any` says whether a job depends on inputs that have changed.
    Returns the names that a compile saw otherwise than the snapshot has them.
    """

    async def main() -> dict[str, Host]:
        with anyio.CancelScope() as whole:
            async with anyio.create_task_group() as group:
                async with remote as tier:
                    runner = make_runner(tier)
                    scheduler = Scheduler(pending, runner, keep_going=keep_going)
                    group.start_soon(_obey, control, scheduler, reads_any, whole)
                    async with hosts(scheduler):
                        await scheduler.run()
                group.cancel_scope.cancel()
            return runner.differing
        return {}

    try:
        return anyio.run(main)
    except BaseExceptionGroup as group:
        first, *others = errors = list(_leaves(group))
        if not others:
            raise first from None
        if not all(isinstance(each, BatchjitError) for each in errors):
            raise
        raise type(first)("; ".join(dict.fromkeys(map(str, errors)))) from None


async def _obey(
    control: Control,
    scheduler: Scheduler[Job, Host],
    reads_any: Callable[[set[str], Job], bool],
    whole: anyio.CancelScope,
) -> None:
    with control.wakeups() as pipe:
        while True:
            await anyio.wait_readable(pipe)
            os.read(pipe, 4096)
            if changed := control.changed():
                scheduler.stop(functools.partial(reads_any, changed))
            else:
                whole.cancel()


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error
