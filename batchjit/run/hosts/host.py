"""The interface between a build and a machine that runs its jobs."""

from typing import NamedTuple

from batchjit.plan.jobs.base import Job
from batchjit.run.scheduler import Machine
from batchjit_workers.protocol import Reply, Request


class Room(NamedTuple):
    """What a host can spare, in bytes."""

    memory: int
    # Disk, for the files of all its PCHs.
    pch_bytes: int
    # Address space, for the PCH heap.
    heap_bytes: int


class Host(Machine):
    # Whether its workers share this process's files, and so can load PCHs from the cache.
    is_local = False

    def __init__(self, name: str, cores: int, room: Room) -> None:
        super().__init__(name, cores, room.memory)
        self.room = room

    def takes(self, job: Job) -> bool:
        raise NotImplementedError

    async def run(self, request: Request, timeout: float | None) -> Reply:
        """Raises WorkerDied or TimeoutError. Cancelling this kills the worker."""
        raise NotImplementedError

    def pch_path(self, file: str) -> str:
        """Only for a local host."""
        raise NotImplementedError

    def delete_pch(self, file: str) -> None:
        raise NotImplementedError

    def why_it_differs(self, name: str) -> str | None:
        """Why a compile here saw another file than the snapshot has. None: it was edited."""
        return None
