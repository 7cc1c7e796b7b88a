"""The interface between a build and a machine that runs its jobs."""

from batchjit.plan.jobs.base import Job
from batchjit.run.scheduler import Machine
from batchjit_workers.protocol import Reply, Request


class Host(Machine):
    # How many bytes of PCH files it may hold.
    pch_budget: int
    # The largest PCH heap that it can reserve.
    heap_limit: int

    def takes(self, job: Job) -> bool:
        raise NotImplementedError

    async def run(self, request: Request, timeout: float | None) -> Reply:
        """Raises WorkerDied or TimeoutError. Cancelling this kills the worker."""
        raise NotImplementedError

    def delete_pch(self, file: str) -> None:
        raise NotImplementedError
