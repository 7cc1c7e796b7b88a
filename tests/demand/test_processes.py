"""Compiling on demand among threads, forks, other processes and kills."""

import contextlib
import json
import os
import select
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from batchjit.cache.store import Store
from batchjit.demand import process as service_process
from demand.helpers import STORE, Watched, run, start, stored
from support import ENDLESS, HALF, storing, wait_for

pytestmark = pytest.mark.slow

# It compiles for minutes while the file `slow.h` is there, under the same key as when it is not.
SLOW = (
    STORE
    + """
[modules.slow]
code = '''
#if __has_include("slow.h")
#include "slow.h"
#endif
__global__ void quick() {}
'''
"""
)


@pytest.fixture
def slow(project):
    project.manifest(SLOW)
    project.write("slow.h", ENDLESS)
    return project


def is_clean(project):
    return not project.processes() and not list(project.scratch.iterdir())


def test_eight_processes_that_miss_at_once_compile_once(project):
    project.write("k.cu", HALF + storing("N"))
    project.manifest('[modules.k]\nsources = ["k.cu"]\nmatrix.N = [1]')
    code = """
        import hashlib, batchjit
        events = []
        library = batchjit.jit(on_event=events.append)
        input("ready\\n")
        print(hashlib.sha256(library.module("k", N=5).data).hexdigest(), events[-1]["compiled"])
    """
    env = {"BATCHJIT_RECORD": "seen.jsonl"}
    with contextlib.ExitStack() as stack:
        every = [
            stack.enter_context(start(project, code, stdin=subprocess.PIPE, env=env))
            for _ in range(8)
        ]
        assert [each.stdout.readline() for each in every] == ["ready\n"] * 8
        for each in every:
            print(file=each.stdin, flush=True)
        digests, counts = zip(*(each.communicate()[0].split() for each in every), strict=True)
    assert (len(set(digests)), sorted(counts)) == (1, ["0"] * 7 + ["1"])
    assert json.loads((project.root / "seen.jsonl").read_text())["variant"] == {"N": "5"}
    assert is_clean(project)


@pytest.mark.parametrize("victim", ["program", "program and service"])
def test_a_kill_in_mid_compile_leaves_no_lock_and_no_process(slow, victim):
    code = "import batchjit; print(batchjit.jit().module('slow').kernels)"
    with start(slow, code) as killed:
        (worker,) = wait_for(slow.busy_workers)
        processes = slow.processes()
        service = processes[processes[worker]]
        (slow.root / "slow.h").unlink()
        with start(slow, code) as waiting:
            os.kill(service, signal.SIGSTOP if "service" in victim else 0)
            killed.kill()
            if "service" in victim:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(service, signal.SIGKILL)
            assert waiting.communicate(timeout=60)[0] == "('quick',)\n"
    wait_for(lambda: is_clean(slow))


def test_a_miss_delays_no_hit_and_no_fork_and_ends_on_ctrl_c(slow):
    Watched(slow).module("k", N=9)
    code = """
        import os, signal, threading, batchjit
        library = batchjit.jit()
        held = library.module("k", N=1)

        def meanwhile():
            input()
            print(library.module("k", N=1) is held, library.module("k", N=9).variant)
            if not (child := os.fork()):
                print(library.module("k", N=1) is held, library.module("k", N=3).variant)
                os._exit(0)
            os.waitpid(child, 0)
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=meanwhile).start()
        try:
            library.module("slow")
        except KeyboardInterrupt:
            print(library.module("k", N=4).variant)
    """
    with start(slow, code, stdin=subprocess.PIPE) as process:
        wait_for(slow.busy_workers)
        printed = process.communicate("\n", timeout=60)[0]
    assert printed.splitlines() == ["True {'N': '9'}", "True {'N': '3'}", "{'N': '4'}"]
    wait_for(lambda: is_clean(slow))


def test_ctrl_c_while_a_pch_is_made_leaves_its_memory_and_disk_free(project):
    project.manifest("")
    project.write("slow.h", ENDLESS)
    code = f"""
        import signal, batchjit
        signal.signal(signal.SIGINT, signal.default_int_handler)
        library = batchjit.jit(jobs=1, max_memory="600MiB")
        try:
            library.compile_all(['#include "slow.h"\\n' + end for end in ("", ";", ";;")])
        except KeyboardInterrupt:
            print(library.compile({HALF + storing(1)!r}).kernels)
            input()
    """
    with start(project, code, stdin=subprocess.PIPE) as process:
        (listing,) = wait_for(lambda: list(project.scratch.glob("**/*list")))
        process.send_signal(signal.SIGINT)
        try:
            wait_for(lambda: select.select([process.stdout], [], [], 0)[0])
            assert process.stdout.readline() == "('k',)\n"
            wait_for(lambda: not listing.exists())
        finally:
            process.kill()


def test_a_fork_neither_ends_its_parents_compilers_nor_keeps_them_alive(project):
    project.manifest(STORE)
    code = """
        import os, sys, batchjit
        library = batchjit.jit()
        path = library.module("k", N=3).path
        if not (child := os.fork()):
            sys.exit()
        os.waitpid(child, 0)
        print(path.exists(), library.module("k", N=4).variant)
        if not os.fork():
            sys.stdin.read()
        os._exit(0)
    """
    with start(project, code, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "True {'N': '4'}\n"
        wait_for(lambda: is_clean(project))


@pytest.mark.parametrize("no_cache", [False, True])
def test_a_modules_path_outlives_the_parent_and_litters_nothing(project, no_cache):
    project.manifest(STORE)
    code = f"""
        import os, subprocess, sys, batchjit
        module = batchjit.jit(no_cache={no_cache}).module("k", N=3)
        module.path
        if not os.fork():
            input()
            print(subprocess.check_output(["cat", module.path]) == module.data)
            os._exit(0)
    """
    with start(project, code, stdin=subprocess.PIPE) as process:
        process.wait()
        # What an eviction does.
        Store(str(project.cache), 0, pytest.fail).clear()
        assert not list(project.cache.rglob("*.fatbin"))
        assert process.communicate("\n") == ("True\n", "")
    assert is_clean(project)


def test_a_path_outlives_its_module_when_there_is_no_cache(project):
    project.manifest(STORE)
    code = """
        import gc, batchjit
        def made(n):
            gc.collect()
            module = batchjit.jit(no_cache=True).module("k", N=n)
            return module.path, module.data
        every = [made(n) for n in (3, 4, 3)]
        print(all(path.read_bytes() == data for path, data in every), len(dict(every)))
    """
    with start(project, code) as process:
        assert process.communicate() == ("True 2\n", "")


def test_threads_that_miss_together_get_one_module_each(project):
    project.manifest(STORE)
    watched = Watched(project)
    with ThreadPoolExecutor(8) as threads:
        modules = list(threads.map(lambda n: watched.module("k", N=n % 3), range(12)))
    assert [stored(each) for each in modules] == [[0], [1], [2]] * 4
    assert (len(set(modules)), watched.compiled) == (3, 3)


def test_idle_compilers_are_let_go_and_come_back(project, monkeypatch):
    project.manifest(STORE)
    monkeypatch.setattr(service_process, "IDLE_SECONDS", 0.5)
    monkeypatch.setenv("TMPDIR", str(project.scratch))
    servers = []
    watched = Watched(project, on_event=lambda event: servers.extend(project.processes().values()))
    watched.module("k", N=3)
    assert servers
    wait_for(lambda: is_clean(project))
    assert stored(watched.module("k", N=4)) == [4]
    services = set(servers) - set(project.processes())
    del watched
    assert is_clean(project)
    assert not any(Path(f"/proc/{pid}").exists() for pid in services)


def test_a_later_service_has_the_environment_and_the_folder_of_the_first(with_nvcc):
    with_nvcc.manifest("")
    with_nvcc.write("inc/v.h", "#define V 10\n")
    with_nvcc.write("other/inc/v.h", "#define V 20\n")
    code = f"""
        import os, batchjit
        library = batchjit.jit()
        os.environ["NVCC_APPEND_FLAGS"] = "-DN=2"
        os.chdir("other")
        if child := os.fork():
            os.waitpid(child, 0)
        text = "#include <v.h>\\nstatic_assert(V + N == 11);\\n" + {storing(1)!r}
        print(library.compile(text).kernels)
    """
    env = {"NVCC_APPEND_FLAGS": "-DN=1", "CPATH": "inc"}
    assert run(with_nvcc, code, env=env) == ["('k',)"] * 2


def test_the_program_gets_no_thread_and_no_compiler(project):
    project.manifest(STORE)
    code = """
        import os, sys, batchjit
        batchjit.jit().module("k", N=3)
        assert "batchjit.plan" not in sys.modules
        maps = open("/proc/self/maps").read()
        print(len(os.listdir("/proc/self/task")), "libnvrtc" in maps, "libcuda" in maps)
    """
    assert run(project, code) == ["1 False False"]
