"""Workers that die or hang, and builds that are stopped."""

import os
import signal

import anyio
import pytest

import batchjit
from support import ENDLESS, storing, wait_for


@pytest.fixture
def endless(project):
    project.write("k.cu", ENDLESS)
    project.manifest("[modules.k]\nsources = 'k.cu'")
    return project


def assert_nothing_left(project):
    assert not project.processes()
    assert not list(project.scratch.iterdir())
    assert not project.out.exists()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_every_worker_and_leaves_nothing(endless, number):
    with endless.start("build") as process:
        wait_for(endless.busy_workers)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 130
    assert_nothing_left(endless)


def test_a_timeout_fails_the_job(endless):
    assert "timed out after 0.3 s" in endless.build("--timeout", "0.3", status=1).stderr
    assert_nothing_left(endless)


def test_a_worker_that_dies_is_retried_once(endless):
    killed = []
    with endless.start("build") as process:
        for _ in range(2):
            killed.append(wait_for(lambda: set(endless.busy_workers()) - set(killed)).pop())
            os.kill(killed[-1], signal.SIGSEGV)
        said = process.communicate(timeout=30)[1]
    assert process.returncode == 1
    assert "killed by SIGSEGV" in said


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["worker", "server"])
def test_a_build_survives_one_death(endless, victim):
    endless.write("slow.h", ENDLESS)
    endless.write("k.cu", '#include "slow.h"\n')
    with endless.start("build") as process:
        (worker,) = wait_for(endless.busy_workers)
        endless.write("slow.h", storing(8))
        os.kill(worker if victim == "worker" else endless.processes()[worker], signal.SIGKILL)
        process.communicate(timeout=30)
    assert (process.returncode, endless.value("k")) == (0, 8)


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_build_async_runs_and_can_be_cancelled(endless, monkeypatch, anyio_backend):
    monkeypatch.setattr("tempfile.tempdir", str(endless.scratch))

    async def build():
        return await batchjit.build_async(endless.root, cache_dir=endless.cache)

    async with anyio.create_task_group() as group:
        group.start_soon(build)
        await anyio.to_thread.run_sync(wait_for, endless.busy_workers)
        group.cancel_scope.cancel()
    assert_nothing_left(endless)
    endless.write("k.cu", storing(4))
    assert (await build()).compiled == 1
    assert endless.value("k") == 4
