"""The scheduler's logic, with made-up tasks in place of compiles."""

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchjit.run.hosts import capacity
from batchjit.run.scheduler import Machine, Offer, Rank, Scheduler


class FakeWork:
    def __init__(self, tasks, failing=()):
        """`tasks` maps a name to its cost, its memory and the names that it needs."""
        self.tasks, self.failing = tasks, failing
        self.started, self.finished, self.loads = [], [], []

    def needs(self, task):
        return self.tasks[task][2]

    def cost(self, task):
        return self.tasks[task][0]

    def queue(self, task):
        return task

    def reuse(self, task):
        return False

    def offer(self, task, machine):
        return Offer(Rank.NORMAL, self.tasks[task][1])

    def start(self, task, lane):
        assert set(self.needs(task)) <= set(self.finished)
        self.started.append(task)
        self.loads.append([self.tasks[t][1] for t in self.started if t not in self.finished])

        async def run():
            for _ in range(self.cost(task)):
                await anyio.lowlevel.checkpoint()
            self.finished.append(task)
            return task not in self.failing

        return run


def schedule(work, cores=1, memory=100, **options):
    async def main():
        scheduler = Scheduler(list(work.tasks), work, **options)
        scheduler.add_machine(Machine("m", cores, memory))
        await scheduler.run()

    anyio.run(main)
    return work


def test_the_longest_chain_starts_first():
    tasks = {"long": (5, 1, []), "head": (1, 1, []), "tail": (9, 1, ["head"]), "short": (2, 1, [])}
    assert schedule(FakeWork(tasks)).started == ["head", "tail", "long", "short"]


@pytest.mark.parametrize(("keep_going", "ran"), [(False, ["bad"]), (True, ["bad", "other"])])
def test_a_failure_stops_its_dependents_and_by_default_the_rest(keep_going, ran):
    tasks = {"bad": (5, 1, []), "child": (1, 1, ["bad"]), "other": (1, 1, [])}
    assert schedule(FakeWork(tasks, ["bad"]), keep_going=keep_going).started == ran


def test_fetched_tasks_do_not_run_and_release_their_dependents():
    async def fetch(task):
        if task == "far":
            work.finished.append(task)
        return task == "far"

    work = FakeWork({"far": (1, 1, []), "near": (1, 1, []), "both": (1, 1, ["far", "near"])})
    assert schedule(work, fetch=fetch).started == ["near", "both"]


@given(
    st.lists(
        st.tuples(st.integers(1, 9), st.integers(1, 120), st.sets(st.integers(0, 30))), max_size=30
    ),
    st.integers(1, 6),
)
def test_every_task_runs_once_within_cores_and_memory(rows, cores):
    tasks = {
        n: (cost, memory, [m for m in needs if m < n])
        for n, (cost, memory, needs) in enumerate(rows)
    }
    work = schedule(FakeWork(tasks), cores)
    assert sorted(work.finished) == list(tasks)
    assert all(len(load) <= cores and (sum(load) <= 100 or len(load) == 1) for load in work.loads)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/cpu.max": "50000 100000",
            "sys/fs/cgroup/job/step/cpu.max": "max 100000",
            "sys/fs/cgroup/job/step/memory.max": "1000000",
        },
        {
            "proc/self/cgroup": "3:cpu,cpuacct:/job\n4:memory:/job\n",
            "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
            "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000000",
        },
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limits_are_read(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (capacity.cpus(str(tmp_path)), capacity.memory(str(tmp_path))) == (1, 800_000)
