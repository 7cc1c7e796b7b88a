"""A program goes on, and ends, whatever happens to the process that compiles for it."""

import os
import signal
import socket
import subprocess
import sys
import threading

import pytest

import batchjit
from batchjit.demand import messages
from batchjit.demand import process as service_process
from demand.helpers import STORE, Watched, run, start, stored
from support import ENDLESS, READABLE, wait_for

PACKAGE = 'jit = true\nemit = ["python"]\n' + READABLE
# For a program that has the package `kernels`, and one library.
PROGRAM = """
        import os, signal, sys
        sys.path.append("build")
        import kernels

        def send(number):
            (pid,) = map(int, open(f"/proc/self/task/{os.getpid()}/children").read().split())
            os.kill(pid, number)
            os.waitid(os.P_PID, pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
"""


@pytest.fixture
def package(project):
    project.write("v.h", "#define V 100\n")
    project.manifest(
        STORE.replace("extern", '#include "v.h"\nextern').replace("= N", "= V + N"), PACKAGE
    )
    project.build(env={"A_PROCESS": "of its own"})
    return project


def test_a_program_that_reads_nothing_does_not_hold_its_service_up():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        outbox, sent = messages.Outbox(theirs), [bytes([n]) * 100_000 for n in range(100)]
        for each in sent:
            outbox.put(each)
            outbox.show_life()
        threading.Thread(target=outbox.drain).start()
        heard = filter(None, iter(lambda: messages.receive(ours, lambda seconds: True), ...))
        assert [next(heard) for _ in sent] == sent


@pytest.mark.slow
def test_a_service_that_is_stopped_or_killed_is_replaced_and_leaves_nothing(package):
    code = """
        for n, number in enumerate([signal.SIGSTOP, signal.SIGKILL, signal.SIGSTOP], 3):
            print(b"%d;" % (100 + n) in kernels.module("k", N=n).data)
            send(number)
    """
    assert run(package, PROGRAM + code) == ["True"] * 3
    wait_for(lambda: not package.processes() and not list(package.scratch.iterdir()))


@pytest.mark.slow
def test_a_service_cleans_up_on_sigterm(package):
    code = """
        kernels.module("k", N=3)
        send(signal.SIGTERM)
        print(os.listdir(os.environ["TMPDIR"]))
    """
    assert run(package, PROGRAM + code) == ["[]"]


@pytest.mark.slow
def test_sources_that_are_cleaned_away_are_unpacked_again(package):
    code = """
        import pathlib, shutil
        temporary = pathlib.Path(os.environ["TMPDIR"])
        kernels.module("k", N=3)
        next(temporary.glob("**/v.h")).unlink()
        print(b"104;" in kernels.module("k", N=4).data)
        shutil.rmtree(temporary)
        print(b"105;" in kernels.module("k", N=5).data)
    """
    assert run(package, PROGRAM + code) == ["True", "True"]


@pytest.mark.slow
def test_a_service_that_is_stopped_in_mid_request_is_replaced(project):
    project.manifest(STORE)
    stopped = []

    def stop(event):
        if event["event"] == "start" and not stopped:
            (service,) = (each for each in service_process._services if each._requests)
            stopped.append(service._child._pid)
            os.kill(stopped[0], signal.SIGSTOP)

    assert stored(Watched(project, on_event=stop).module("k", N=3)) == [3]


@pytest.mark.slow
def test_a_daemon_thread_that_compiles_does_not_disturb_the_exit(project):
    project.manifest(f"[modules.k]\nsources = ['{project.write('k.cu', ENDLESS)}']")
    code = """
        import atexit, threading, time
        # This runs last, and gives the thread time to complain.
        atexit.register(time.sleep, 0.3)
        import batchjit
        threading.Thread(target=batchjit.jit().module, args=["k"], daemon=True).start()
        input()
    """
    with start(project, code, stdin=subprocess.PIPE) as process:
        wait_for(project.busy_workers)
        assert process.communicate("\n", timeout=60) == ("", "")
    wait_for(lambda: not project.processes() and not list(project.scratch.iterdir()))


def script(project, name, text):
    path = project.write(name, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", [None, "server", "python"])
def test_an_embedded_python_or_one_behind_a_launcher_compiles(project, monkeypatch, name):
    project.manifest(STORE)
    text = f'"{sys.executable}" "$@"' if name == "python" else "exit 1"
    monkeypatch.setattr(sys, "executable", name and script(project, name, text))
    assert stored(Watched(project).module("k", N=3)) == [3]


@pytest.mark.slow
@pytest.mark.parametrize("call", ["jit", "build"])
def test_a_program_that_passes_for_python_does_not_breed(project, call):
    project.manifest(STORE)
    program = project.write(
        "program.py",
        f"""if True:
        import os, sys, batchjit
        os.environ["DEPTH"] = os.environ.get("DEPTH", "") + "+"
        if len(os.environ["DEPTH"]) > 2:
            open({str(project.root / "bred")!r}, "w")
            sys.exit()
        sys.executable = {str(project.root / "python")!r}
        try:
            batchjit.{call}({str(project.root)!r}, no_cache=True)
        except batchjit.ConfigError as error:
            sys.exit(str(error))
        """,
    )
    with start(
        project, "", program=script(project, "python", f"exec {sys.executable} {program}")
    ) as process:
        assert "set sys.executable to a Python" in process.communicate()[1].splitlines()[-1]
    assert not (project.root / "bred").exists()


def test_a_frozen_program_is_not_started(project, monkeypatch):
    project.manifest(STORE)
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(sys, "executable", "/opt/app")
    with pytest.raises(batchjit.ConfigError, match=r"`/opt/app` is a frozen program; set sys\."):
        Watched(project)


def test_what_never_answers_is_given_up(project, monkeypatch):
    project.manifest(STORE)
    monkeypatch.setattr(service_process, "SILENT_SECONDS", 0.1)
    monkeypatch.setattr(service_process, "_PARTING_SECONDS", 0.1)
    monkeypatch.setattr(sys, "executable", script(project, "python", "exec sleep 600"))
    with pytest.raises(batchjit.ConfigError, match="did not run it"):
        Watched(project)
