"""The scheduler's logic, with made-up tasks in place of compiles."""

import contextlib
from typing import NamedTuple

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchjit.run.scheduler import Machine, Offer, Rank, Scheduler


class Task(NamedTuple):
    cost: int = 1
    memory: int = 1
    needs: tuple = ()
    # One rank, or one for each machine that will take it.
    rank: Rank | dict = Rank.NORMAL
    ok: bool = True
    cached: bool = False


class FakeWork:
    def __init__(self, tasks):
        self.tasks = tasks
        self.started, self.finished, self.loads = [], [], []
        self.places, self.beside = {}, {}

    def needs(self, task):
        return self.tasks[task].needs

    def cost(self, task):
        return self.tasks[task].cost

    def queue(self, task):
        return task

    def look_up(self, task):
        async def found():
            await anyio.lowlevel.checkpoint()
            self.finished.append(task)
            return True

        return found if self.tasks[task].cached else None

    def offer(self, task, machine):
        rank = self.tasks[task].rank
        rank = rank.get(machine.name) if isinstance(rank, dict) else rank
        return None if rank is None else Offer(rank, self.tasks[task].memory)

    def start(self, task, machine, core, reconsider):
        assert set(self.needs(task)) <= set(self.finished)
        self.beside[task] = [each for each in self.started if each not in self.finished]
        self.started.append(task)
        self.places[task] = machine.name
        here = [each for each in [*self.beside[task], task] if self.places[each] == machine.name]
        self.loads.append((machine, [self.tasks[each].memory for each in here]))

        async def run():
            self.began(task, reconsider)
            for _ in range(self.cost(task)):
                await anyio.lowlevel.checkpoint()
            self.finished.append(task)
            return self.tasks[task].ok

        return run

    def began(self, task, reconsider):
        pass


def schedule(work, *machines, **options):
    work = FakeWork(work) if isinstance(work, dict) else work

    async def main():
        work.scheduler = Scheduler(list(work.tasks), work, **options)
        for machine in machines or [Machine("m", 1, 100)]:
            work.scheduler.add_machine(machine)
        with anyio.fail_after(30):
            await work.scheduler.run()

    anyio.run(main)
    return work


def test_the_longest_chain_starts_first():
    tasks = {"long": Task(5), "head": Task(1), "tail": Task(9, needs=["head"]), "short": Task(2)}
    assert schedule(tasks).started == ["head", "tail", "long", "short"]


@pytest.mark.parametrize(("keep_going", "ran"), [(False, ["bad"]), (True, ["bad", "other"])])
def test_a_failure_stops_its_dependents_and_by_default_the_rest(keep_going, ran):
    tasks = {"bad": Task(5, ok=False), "child": Task(needs=["bad"]), "other": Task()}
    assert schedule(tasks, keep_going=keep_going).started == ran


def test_tasks_that_are_found_do_not_run_and_release_their_dependents():
    tasks = {"far": Task(cached=True), "near": Task(), "both": Task(needs=["far", "near"])}
    assert schedule(tasks).started == ["near", "both"]


def test_rank_comes_before_length():
    tasks = {rank.name: Task(10 - rank, rank=rank) for rank in Rank}
    assert schedule(tasks).started == ["URGENT", "NORMAL", "FILLER", "LAST_RESORT"]


def test_a_filler_takes_an_idle_core_and_a_last_resort_waits_for_all():
    tasks = {rank.name: Task(9, rank=rank) for rank in (Rank.NORMAL, Rank.FILLER, Rank.LAST_RESORT)}
    work = schedule(tasks, Machine("m", 3, 100))
    assert work.beside == {"NORMAL": [], "FILLER": ["NORMAL"], "LAST_RESORT": []}


def test_a_task_is_not_a_filler_on_one_machine_while_another_wants_it():
    tasks = {"task": Task(rank={"first": Rank.FILLER, "second": Rank.NORMAL})}
    work = schedule(tasks, Machine("first", 1, 100), Machine("second", 1, 100))
    assert work.places == {"task": "second"}


def test_a_running_task_can_change_the_offers():
    class Unlocking(FakeWork):
        def began(self, task, reconsider):
            self.tasks["locked"] = Task()
            reconsider()

    work = schedule(Unlocking({"key": Task(50), "locked": Task(rank={})}), Machine("m", 2, 100))
    assert work.beside["locked"] == ["key"]


def test_machines_join_and_leave():
    early, late = Machine("early", 1, 100), Machine("late", 2, 100)

    class Moving(FakeWork):
        def began(self, task, reconsider):
            if task == 0:
                self.scheduler.remove_machine(early)
                self.scheduler.add_machine(late)

    work = schedule(Moving({number: Task(9 - number) for number in range(6)}), early)
    assert list(work.places.values()) == ["early"] + ["late"] * 5
    assert sorted(work.finished) == [*range(6)]


def test_stopping_cancels_only_what_is_picked():
    class Stopping(FakeWork):
        def began(self, task, reconsider):
            self.scheduler.stop(lambda each: each == "picked")

    tasks = {"picked": Task(9), "spared": Task(8), "later": Task()}
    work = schedule(Stopping(tasks), Machine("m", 2, 100))
    assert (work.started, work.finished) == (["picked", "spared"], ["spared"])


@given(
    st.lists(
        st.tuples(
            st.integers(1, 9),
            st.integers(1, 120),
            st.sets(st.integers(0, 30)),
            st.sampled_from(Rank),
        ),
        max_size=30,
    ),
    st.lists(st.tuples(st.integers(1, 6), st.integers(50, 200)), min_size=1, max_size=3),
)
def test_every_task_runs_once_within_each_machines_cores_and_memory(rows, sizes):
    tasks = {
        number: Task(cost, memory, [each for each in needs if each < number], rank)
        for number, (cost, memory, needs, rank) in enumerate(rows)
    }
    work = schedule(tasks, *(Machine(str(name), *size) for name, size in enumerate(sizes)))
    assert sorted(work.finished) == list(tasks)
    for machine, load in work.loads:
        assert len(load) <= machine.cores
        assert sum(load) <= machine.memory or len(load) == 1


@pytest.mark.parametrize("how", ["cancelled", "raising"])
def test_a_batch_that_is_cut_short_leaves_its_machine_free(how):
    machine = Machine("m", 2, 100)

    async def main():
        class Cut(FakeWork):
            def began(self, task, reconsider):
                if how == "raising":
                    raise InterruptedError
                scope.cancel()

        work = Cut({name: Task(9, memory=50) for name in "abc"})
        scheduler = Scheduler(list(work.tasks), work)
        scheduler.add_machine(machine)
        with anyio.CancelScope() as scope, contextlib.suppress(ExceptionGroup):
            await scheduler.run()
        return work

    work = anyio.run(main)
    assert (work.started, work.finished) == (["a", "b"], [])
    assert (machine.running, machine.memory_in_use) == (0, 0)
