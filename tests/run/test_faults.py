"""Workers that die or hang, and builds that are stopped."""

import json
import os
import shutil
import signal
import sys
import threading

import anyio
import pytest

import batchjit
from batchjit.run.control import Background, Stopped
from support import ENDLESS, HALF, storing, wait_for

pytestmark = pytest.mark.own_process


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
def test_a_signal_stops_every_worker_and_leaves_nothing(compiler, endless, number):
    with endless.start("build") as process:
        wait_for(endless.busy_workers)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 130
    assert_nothing_left(endless)


def test_a_timeout_fails_the_job(compiler, endless):
    assert "timed out after 0.3 s" in endless.build("--timeout", "0.3", status=1).stderr
    assert_nothing_left(endless)


@pytest.mark.slow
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
def test_a_build_survives_one_death(compiler, endless, victim):
    endless.write("slow.h", ENDLESS)
    endless.write("k.cu", '#include "slow.h"\n')
    with endless.start("build") as process:
        (worker,) = wait_for(endless.busy_workers)
        endless.write("slow.h", storing(8))
        os.kill(worker if victim == "worker" else endless.processes()[worker], signal.SIGKILL)
        process.communicate(timeout=30)
    assert (process.returncode, endless.value("k")) == (0, 8)


def servers(project, process):
    return [pid for pid, parent in project.processes().items() if parent == process.pid]


HARM = {
    "killed": lambda project, server: os.kill(server, signal.SIGKILL),
    "stopped": lambda project, server: os.kill(server, signal.SIGSTOP),
    "cleaned away": lambda project, server: shutil.rmtree(project.scratch, ignore_errors=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("harm", HARM)
@pytest.mark.parametrize("moment", ["at its start", "among the jobs"])
def test_a_lost_server_is_replaced(project, harm, moment):
    project.write("k.cu", HALF + storing("N"))
    project.manifest(f"[modules.k]\nsources = 'k.cu'\nmatrix.N = {list(range(8))}")
    with project.start("build", "--json") as process:
        (server,) = wait_for(lambda: servers(project, process))
        while moment == "among the jobs" and '"event":"job"' not in process.stdout.readline():
            assert process.poll() is None
        HARM[harm](project, server)
        said = process.communicate(timeout=60)[1]
    assert process.returncode == 0, said
    assert [project.value("k", N=number) for number in range(8)] == list(range(8))
    wait_for(lambda: not project.processes())
    assert not list(project.scratch.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("harm", HARM)
def test_watch_gets_a_new_server_and_new_pchs(project, harm):
    project.manifest("[modules.k]\nsources = 'k.cu'")
    project.write("k.cu", HALF + storing(1))
    with project.start("watch", "--json") as process:
        try:
            summaries = (json.loads(line) for line in process.stdout if '"summary"' in line)
            next(summaries)
            HARM[harm](project, *servers(project, process))
            project.write("k.cu", HALF + storing(2))
            summary = next(summaries)
        finally:
            process.terminate()
    assert (summary["ok"], summary["pch"]["used"], project.value("k")) == (True, 1, 2)


@pytest.fixture
def faulty_server(project, tmp_path):
    """Injects a statement at the start of each fork server."""

    def inject(statement):
        (tmp_path / "site").mkdir()
        fault = f"import os, sys, time\nif 'batchjit_workers.process.server' in sys.orig_argv: {statement}"
        (tmp_path / "site/sitecustomize.py").write_text(fault)
        project.env["PYTHONPATH"] = str(tmp_path / "site")
        project.manifest(f"[modules.k]\ncode = '''{storing(1)}'''")
        return project

    return inject


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--no-cache"]])
def test_a_signal_ends_the_wait_for_a_server_that_hangs(faulty_server, flags):
    project = faulty_server("time.sleep(60)")
    with project.start("build", *flags) as process:
        wait_for(project.processes)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=30)
    assert process.returncode == 130
    assert_nothing_left(project)


@pytest.mark.slow
def test_a_timeout_ends_the_wait_for_a_server_that_hangs(faulty_server):
    project = faulty_server("time.sleep(60)")
    assert "did not answer in time" in project.build("--timeout", "0.1", status=2).stderr
    assert_nothing_left(project)


def test_a_server_that_never_starts_is_given_up_with_its_last_words(faulty_server):
    project = faulty_server("os.write(2, b'no room'); os._exit(1)")
    assert "the compilers did not start: no room" in project.build(status=2).stderr
    assert_nothing_left(project)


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


def test_a_signal_that_lands_on_the_builds_thread_still_stops_it():
    def build(control):
        main = threading.main_thread().ident
        wait_for(lambda: sys._current_frames()[main].f_back.f_back.f_code.co_name == "result")
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        wait_for(control.check, seconds=10)

    running = Background(build)
    with pytest.raises(KeyboardInterrupt):
        running.result()
    with pytest.raises(Stopped):
        running.result()
