"""Run a graph of tasks on the cores of some machines: longest chain first, within memory.

The scheduler knows no CUDA and prints nothing. What it must know of a task, it asks of `Work`.
"""

import bisect
import enum
import heapq
import math
from collections.abc import AsyncIterable, Awaitable, Callable, Hashable, Iterable
from typing import Generic, NamedTuple, Protocol, TypeVar

import anyio
import anyio.abc

T = TypeVar("T", bound=Hashable)
M = TypeVar("M", bound="Machine")
M_contra = TypeVar("M_contra", bound="Machine", contravariant=True)

Step = Callable[[], Awaitable[bool]]
"""Something to do for a task. It gives whether the task is now done, and done well."""

# How many queues with an offer are compared for each pick; it bounds the time that one takes.
_WINDOW = 48
# A lane stays with its last queue, whose worker is warm, unless another is this much longer.
_LOYALTY = 2.0
# Look-ups may wait on a network, so many run at once.
_LOOK_UPS = 128


class Rank(enum.IntEnum):
    LAST_RESORT = 0  # Only if nothing at all is running.
    FILLER = 1  # Only if the core would otherwise wait.
    NORMAL = 2
    URGENT = 3  # Other tasks get cheaper once this one is done.


class Offer(NamedTuple):
    rank: Rank
    memory: int
    # Orders offers of one rank, in place of the task's chain.
    weight: float | None = None


class Machine:
    def __init__(self, name: str, cores: int, memory: int) -> None:
        self.name, self.cores, self.memory = name, cores, memory
        self.memory_in_use = 0
        self.running = 0

    def hold(self, cores: int) -> bool:
        """Claim just this many cores, where others share them. False if they are not to be had."""
        return True


class _Lane(Generic[M]):
    """One core of a machine."""

    def __init__(self, machine: M, number: int) -> None:
        self.machine, self.number = machine, number
        self.last_queue: Hashable = None


class Work(Protocol[T, M_contra]):
    def needs(self, task: T) -> Iterable[T]: ...

    def cost(self, task: T) -> float: ...

    def queue(self, task: T) -> Hashable:
        """Tasks of one queue get the same offer, so only its head is asked about."""

    def look_up(self, task: T) -> Step | None:
        """How a ready task might be finished without running it. This takes no core."""

    def offer(self, task: T, machine: M_contra) -> Offer | None: ...

    def start(self, task: T, machine: M_contra, core: int, reconsider: Callable[[], None]) -> Step:
        """Take up the offer just made. The step calls `reconsider` if it changes other offers."""


class Scheduler(Generic[T, M]):
    def __init__(self, tasks: list[T], work: Work[T, M], *, keep_going: bool = False) -> None:
        """Each of `tasks` comes after those that it needs."""
        self._work, self._keep_going = work, keep_going
        self._dependents: dict[T, list[T]] = {task: [] for task in tasks}
        self._waiting = dict.fromkeys(tasks, 0)
        self._chain: dict[T, float] = {}
        for task in reversed(tasks):
            longest = max((self._chain[each] for each in self._dependents[task]), default=0.0)
            self._chain[task] = work.cost(task) + longest
            for need in work.needs(task):
                if need in self._dependents:
                    self._dependents[need].append(task)
                    self._waiting[task] += 1
        self._queues: dict[Hashable, list[tuple[float, int, T]]] = {}
        # The head of each queue that has one, longest chain first.
        self._heads: list[tuple[float, int, Hashable]] = []
        self._serial = 0
        self._free: list[_Lane[M]] = []
        self._machines: set[M] = set()
        self._running: dict[T, anyio.CancelScope] = {}
        # The tasks that are being looked up, or wait their turn for it.
        self._unsettled: set[T] = set()
        self._stopping = False
        self._changed = anyio.Event()

    def add_machine(self, machine: M) -> None:
        self._machines.add(machine)
        self._free += [_Lane(machine, number) for number in range(machine.cores)]
        self._changed.set()

    def remove_machine(self, machine: M) -> None:
        """Start nothing more there. What is running is left to finish or fail."""
        self._machines.discard(machine)
        self._free = [lane for lane in self._free if lane.machine is not machine]
        self._changed.set()

    def queued(self) -> list[T]:
        """The tasks that lack only a core."""
        return [task for queue in self._queues.values() for _, _, task in queue]

    def reconsider(self) -> None:
        """Ask for offers again, because a running task has changed them or a core is free."""
        self._changed.set()

    def stop(self, cancel: Callable[[T], bool]) -> None:
        """Start nothing more, and cancel the running tasks that `cancel` picks."""
        self._stopping = True
        for task, scope in self._running.items():
            if cancel(task):
                scope.cancel()
        self._changed.set()

    async def run(self) -> None:
        """Return when nothing more can run. Cancelling this cancels every running task."""
        self._to_look_up, look_ups = anyio.create_memory_object_stream[tuple[T, Step]](math.inf)
        with self._to_look_up, look_ups:
            async with anyio.create_task_group() as group:
                for _ in range(min(_LOOK_UPS, len(self._waiting))):
                    group.start_soon(self._look_up, look_ups)
                for task in [task for task, count in self._waiting.items() if not count]:
                    self._admit(task)
                while self._running or (not self._stopping and (self._heads or self._unsettled)):
                    self._changed = anyio.Event()
                    if not self._stopping:
                        self._dispatch(group)
                    for machine in self._machines:
                        machine.hold(machine.running)
                    await self._changed.wait()
                group.cancel_scope.cancel()

    def _admit(self, task: T) -> None:
        if step := self._work.look_up(task):
            self._unsettled.add(task)
            self._to_look_up.send_nowait((task, step))
        else:
            self._enqueue(task)

    def _release(self, task: T) -> None:
        for dependent in self._dependents[task]:
            self._waiting[dependent] -= 1
            if not self._waiting[dependent]:
                self._admit(dependent)

    async def _look_up(self, look_ups: AsyncIterable[tuple[T, Step]]) -> None:
        async for task, step in look_ups:
            if await step():
                self._release(task)
            else:
                self._enqueue(task)
            self._unsettled.remove(task)
            self._changed.set()

    def _enqueue(self, task: T) -> None:
        name = self._work.queue(task)
        queue = self._queues.setdefault(name, [])
        self._unlist(queue)
        self._serial += 1
        heapq.heappush(queue, (-self._chain[task], self._serial, task))
        bisect.insort(self._heads, (*queue[0][:2], name))

    def _unlist(self, queue: list[tuple[float, int, T]]) -> None:
        if queue:
            del self._heads[bisect.bisect_left(self._heads, queue[0][:2])]

    def _dispatch(self, group: anyio.abc.TaskGroup) -> None:
        # Every lane takes real work before any takes a filler, which might belong elsewhere.
        for least in (Rank.NORMAL, Rank.FILLER, Rank.LAST_RESORT):
            spent: set[M] = set()
            for lane in sorted(self._free, key=lambda lane: lane.number):
                if least is Rank.LAST_RESORT and (self._running or self._unsettled):
                    return
                if lane.machine not in spent and not self._start_best(lane, least, group):
                    spent.add(lane.machine)

    def _start_best(self, lane: _Lane[M], least: Rank, group: anyio.abc.TaskGroup) -> bool:
        machine = lane.machine
        best: tuple[tuple[Rank, float], Hashable, Offer] | None = None
        offers = 0
        for negated_chain, _, name in self._heads:
            offer = self._work.offer(self._queues[name][0][2], machine)
            if offer is None or offer.rank < least:
                continue
            offers += 1
            # A task that is larger than the whole budget runs alone.
            if not machine.running or machine.memory_in_use + offer.memory <= machine.memory:
                weight = offer.weight or -negated_chain
                score = offer.rank, weight * (_LOYALTY if name == lane.last_queue else 1)
                if best is None or score > best[0]:
                    best = score, name, offer
            if offers == _WINDOW:
                break
        if best is None or not machine.hold(machine.running + 1):
            return False
        _, name, offer = best
        queue = self._queues[name]
        self._unlist(queue)
        task = heapq.heappop(queue)[2]
        if queue:
            bisect.insort(self._heads, (*queue[0][:2], name))
        self._free.remove(lane)
        lane.last_queue = name
        run = self._work.start(task, machine, lane.number, self.reconsider)
        machine.running += 1
        machine.memory_in_use += offer.memory
        self._running[task] = anyio.CancelScope()
        group.start_soon(self._run, task, run, lane, offer.memory)
        return True

    async def _run(self, task: T, run: Step, lane: _Lane[M], memory: int) -> None:
        try:
            with self._running[task]:
                if await run():
                    self._release(task)
                elif not self._keep_going:
                    self._stopping = True
        finally:
            # The machine serves later batches too, however this one ends.
            lane.machine.running -= 1
            lane.machine.memory_in_use -= memory
        del self._running[task]
        if lane.machine in self._machines:
            self._free.append(lane)
        self._changed.set()
