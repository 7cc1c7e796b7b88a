"""Sharing the job slots of make."""

import os
import select
import signal
import subprocess
import sys

import anyio
import pytest

from batchjit.run.hosts.jobserver import Slots
from support import ENDLESS, HALF, Run, needs, storing, wait_for

pytestmark = pytest.mark.own_process


class Pool:
    """The pipe of a jobserver, in either of make's styles."""

    def __init__(self, style, folder):
        if style == "fifo":
            os.mkfifo(folder / "the slots")
            self.ends = [os.open(folder / "the slots", os.O_RDWR) for _ in range(2)]
            address = f"fifo:{folder}/the\\ slots"
        else:
            self.ends = os.pipe()
            address = "{},{}".format(*self.ends)
        self.given = {"env": {"MAKEFLAGS": f" -j9 --jobserver-auth={address}"}}
        self.given["pass_fds"] = self.ends if style == "pipe" else ()

    def put(self, tokens):
        os.write(self.ends[1], tokens)

    def take_all(self):
        assert os.get_blocking(self.ends[0])
        waiting = select.select(self.ends[:1], [], [], 0)[0]
        return bytes(sorted(os.read(self.ends[0], 99))) if waiting else b""


@pytest.fixture(params=["pipe", "fifo"])
def pool(request, tmp_path):
    made = Pool(request.param, tmp_path)
    yield made
    for end in made.ends:
        os.close(end)


@pytest.fixture
def library(project):
    project.write("k.cu", HALF + storing("N"))
    project.manifest("[modules.k]\nsources = 'k.cu'\npch = false\nmatrix.N = [1, 2, 3, 4]")
    return project


def most_at_once(run):
    # Times are rounded, so each job is looked at just after its start.
    spans = [(job["start"], job["start"] + job["seconds"]) for job in run.events("job")]
    return max(sum(a <= start + 0.001 < b for a, b in spans) for start, _ in spans)


@pytest.mark.slow
@pytest.mark.parametrize(("tokens", "most"), [(b"", 1), (b"a", 2), (b"abcde", 3)])
def test_a_build_runs_a_job_more_for_each_token_and_gives_them_back(library, pool, tokens, most):
    pool.put(tokens)
    assert most_at_once(library.build("-j", "3", **pool.given)) == most
    assert pool.take_all() == tokens


@pytest.mark.slow
def test_a_token_that_comes_late_is_used_and_given_back_on_a_signal(library, pool):
    library.write("k.cu", ENDLESS)
    with library.start("build", **pool.given) as process:
        try:
            wait_for(library.busy_workers)
            pool.put(b"x")
            wait_for(lambda: len(library.busy_workers()) == 2)
            assert pool.take_all() == b""
        finally:
            process.send_signal(signal.SIGTERM)
            process.communicate(timeout=30)
    assert pool.take_all() == b"x"


@pytest.mark.slow
def test_a_token_goes_back_as_soon_as_no_job_needs_it(library, pool):
    library.write("slow.cu", ENDLESS)
    library.manifest(
        "[modules.k]\nsources = 'k.cu'\ndefines.N = 1\n[modules.s]\nsources = 'slow.cu'"
    )
    pool.put(b"x")
    with library.start("build", "--json", **pool.given) as process:
        try:
            next(line for line in process.stdout if '"kind":"fatbin"' in line)
            assert wait_for(pool.take_all) == b"x"
        finally:
            process.terminate()


@pytest.mark.slow
@needs("make")
def test_under_make_a_slot_that_another_recipe_has_is_left_alone(library):
    build = f"{sys.executable} -m batchjit build --json; touch done"
    busy = "until [ -e done ]; do sleep 0.1; done"
    library.write("Makefile", f"all: busy kernels\nbusy:\n\t{busy}\nkernels:\n\t+{build}\n")
    made = subprocess.run(
        ["make", "-s", "-j2"],
        cwd=library.root,
        env=os.environ | library.env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    run = Run(made.returncode, made.stdout, made.stderr)
    assert (run.status, run.compiled, most_at_once(run)) == (0, 4, 1)
    assert "jobserver" not in run.stderr


@pytest.mark.parametrize(
    ("flags", "withheld"),
    [
        ("-j2 --jobserver-auth={own}", True),
        ("-j2 --jobserver-auth=900,901", True),
        ("-j2 --jobserver-auth=-2,-2", True),
        ("-j2 --jobserver-auth=nonsense", True),
        ("-j2 --jobserver-auth=fifo:{file}", True),
        ("-j2 --jobserver-auth=fifo:{file}.gone", True),
        ("-j", False),
        ("-- X=a\\ b --jobserver-auth=900,901", False),
    ],
)
def test_what_is_no_jobserver_is_neither_read_nor_obeyed(tmp_path, monkeypatch, flags, withheld):
    own, file, slots, said = os.pipe(), tmp_path / "file", Slots(), []
    file.write_text("x")
    monkeypatch.setenv("MAKEFLAGS", flags.format(own="{},{}".format(*own), file=file))

    async def main():
        async with slots.shared(pytest.fail, lambda: said.append(1)):
            return slots.hold(9)

    assert (anyio.run(main), bool(said), file.read_text()) == (True, withheld, "x")
    for end in own:
        os.close(end)
