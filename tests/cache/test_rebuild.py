"""Each edit rebuilds what it must and no more, under `build` and under `watch`."""

import contextlib
import json
import os
import queue
import random
import re
import shutil
import signal
import threading
from pathlib import Path

import pytest

from support import ENDLESS, HALF, NVCC, storing, wait_for

TWO = "include_dirs = ['early', 'include']\n[modules.k]\nsources = 'k.cu'\n[modules.j]\nsources = 'j.cu'\n"


class Builds:
    def __init__(self, project):
        self.project = project

    def next(self, *, ok=True):
        """The number of compiles that it took to catch up with the edits so far."""
        return self.project.build(status=0 if ok else 1).compiled

    def assert_idle(self):
        assert self.next() == 0

    def close(self):
        pass


class Watch:
    def __init__(self, project):
        self.project, self.process, self.events = project, None, queue.Queue()

    def _read(self):
        for line in self.process.stdout:
            self.events.put(json.loads(line))

    def summary(self, timeout=60):
        if not self.process:
            with open(self.project.root.parent / "watch.log", "w") as log:
                self.process = self.project.start("watch", "--json", stderr=log)
            self.reader = threading.Thread(target=self._read)
            self.reader.start()
        while (event := self.events.get(timeout=timeout))["event"] != "summary":
            pass
        return event

    def next(self, *, ok=True):
        self.last = self.summary()
        assert self.last["ok"] == ok
        return self.last["compiled"]

    def assert_idle(self):
        """Silence shows nothing on a loaded machine, so this counts the watcher's own naps."""
        threads = Path(f"/proc/{self.process.pid}/task")

        def naps():
            status = (threads / str(self.process.pid) / "status").read_text()
            return int(re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", status)[1])

        def all_asleep():
            with contextlib.suppress(OSError):
                return all("\nState:\tS" in each.read_text() for each in threads.glob("*/status"))

        # It naps for 15 ms, and looks at the files within 100 ms of an event.
        enough = naps() + 30
        wait_for(lambda: naps() > enough and all_asleep())
        with pytest.raises(queue.Empty):
            self.events.get(timeout=0.05)

    def close(self):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(30) == 130
        self.reader.join()
        self.process.stdout.close()
        assert "Traceback" not in (self.project.root.parent / "watch.log").read_text()
        assert not self.project.processes()
        assert not list(self.project.scratch.iterdir())


DRIVERS = {
    "build": lambda request: Builds(request.getfixturevalue("project")),
    "watch": lambda request: Watch(request.getfixturevalue("project")),
    "nvcc build": lambda request: Builds(request.getfixturevalue("with_nvcc")),
    "nvcc watch": lambda request: Watch(request.getfixturevalue("with_nvcc")),
}
# `watch` sees only what a compile reported, so few tests need it with both compilers.
each_driver = pytest.mark.parametrize("driver", DRIVERS, indirect=True)


@pytest.fixture(params=["build", "watch", pytest.param("nvcc build", marks=pytest.mark.slow)])
def driver(request, project):
    running = DRIVERS[request.param](request)
    project.write("j.cu", storing(5))
    project.manifest(TWO)
    yield running
    running.close()


@pytest.fixture
def watch(project):
    running = Watch(project)
    yield running
    running.close()


def stamps(project):
    return {
        path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in project.out.iterdir()
    }


@pytest.mark.slow
def test_a_touch_rewrites_nothing(project, driver):
    project.write("include/v.h", "#define V 1\n")
    project.write("k.cu", "#include <v.h>\n" + storing("V"))
    assert driver.next() == 2
    before = stamps(project)
    driver.assert_idle()
    for name in ("k.cu", "include/v.h", "batchjit.toml"):
        os.utime(project.root / name)
    driver.assert_idle()
    assert stamps(project) == before


@pytest.mark.slow
def test_a_deep_header_edited_with_its_size_and_time_kept(project, driver):
    project.write("include/a.h", '#include "sub/b.h"\n')
    project.write("include/sub/b.h", "#define NEXT <c.h>\n#include NEXT\n")
    deep = project.write("include/c.h", "#define V 111\n")
    project.write("k.cu", "#include <a.h>\n" + storing("V"))
    assert driver.next() == 2
    before = deep.stat()
    with deep.open("r+") as file:
        file.write("#define V 222\n")
    os.utime(deep, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (driver.next(), project.value("k")) == (1, 222)
    project.write("include/c.h", "#define V 111\n")
    assert (driver.next(), project.value("k")) == (0, 111)


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["build", "watch"], indirect=True)
def test_a_header_inside_a_pch(project, driver):
    project.write("include/v.h", HALF + "constexpr int V = 100;\n")
    project.write("k.cu", "#include <v.h>\n" + storing("V + NT"))
    project.manifest(TWO.replace("'k.cu'", "'k.cu'\nmatrix.NT = [1, 2, 3, 4]"))
    assert driver.next() == 5
    project.write("include/v.h", HALF + "constexpr int V = 200;\n")
    assert driver.next() == 4
    assert [project.value("k", NT=n) for n in (1, 2, 3, 4)] == [201, 202, 203, 204]


@pytest.mark.slow
@pytest.mark.parametrize("shadow", ["early/v.h", "v.h"], ids=["in a new folder", "beside"])
@each_driver
def test_a_header_that_hides_another_appears_and_vanishes(project, driver, shadow):
    project.write("include/v.h", "#define V 1\n")
    project.write("k.cu", '#include "v.h"\n' + storing("V"))
    assert driver.next() == 2
    path = project.write(shadow, "#define V 2\n")
    assert (driver.next(), project.value("k")) == (1, 2)
    path.unlink()
    assert (driver.next(), project.value("k")) == (0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("asked", ["<deep/extra.h>", "NAME"])
def test_a_file_that_has_include_asks_for_appears_and_vanishes(project, driver, asked):
    test = f"#define NAME <deep/extra.h>\n#if __has_include({asked})\n#define V 2\n#else\n#define V 1\n#endif\n"
    project.write("k.cu", test + storing("V"))
    assert driver.next() == 2
    project.write("include/deep/extra.h", "")
    assert (driver.next(), project.value("k")) == (1, 2)
    shutil.rmtree(project.root / "include")
    assert (driver.next(), project.value("k")) == (0, 1)


@pytest.mark.slow
def test_a_header_outside_the_project_and_behind_a_link(project, driver, tmp_path):
    (tmp_path / "far").mkdir()
    (tmp_path / "far/real.h").write_text("#define V 1\n")
    (tmp_path / "near").mkdir()
    (tmp_path / "near/v.h").symlink_to(tmp_path / "far/real.h")
    project.write("k.cu", '#include "../near/v.h"\n' + storing("V"))
    assert driver.next() == 2
    project.write("../far/real.h", "#define V 2\n")
    assert (driver.next(), project.value("k")) == (1, 2)


@pytest.mark.slow
@each_driver
@pytest.mark.own_process
def test_a_file_edited_in_mid_compile(project, driver):
    # GCC's preprocessor is the faster.
    slow = "\n".join(ENDLESS.split("\n")[: 161 if project.head == NVCC else 41]) + "\n"
    project.write("include/v.h", "#define V 1\n")
    project.write("k.cu", "#include <v.h>\n" + slow + storing("V"))

    def edit():
        wait_for(project.busy_workers)
        project.write("include/v.h", "#define V 2\n")

    editor = threading.Thread(target=edit)
    editor.start()
    # Under `watch` the outdated compile may be cancelled before it counts.
    assert driver.next() in ((2, 3) if isinstance(driver, Watch) else (3,))
    editor.join()
    assert project.value("k") == 2
    project.write("include/v.h", "#define V 1\n")
    assert driver.next() <= 1
    assert project.value("k") == 1


@pytest.mark.slow
def test_watch_keeps_the_pch_of_a_single_job_and_its_scratch_stays_level(project, watch):
    project.manifest("[modules.k]\nsources = 'k.cu'")
    project.write("k.cu", HALF + storing(0))
    watch.next()
    processes = project.processes()
    for value in range(1, 6):
        project.write("k.cu", HALF + storing(value))
        assert (watch.next(), watch.last["pch"]["used"], project.value("k")) == (1, 1, value)
    assert len(list(project.scratch.glob("*/*.pch"))) == 1
    assert project.processes().keys() & processes.keys()
    # A PCH that is lost or refused costs only time.
    next(project.scratch.glob("*/*.pch")).write_bytes(b"damaged")
    project.write("k.cu", HALF + storing(9))
    assert (watch.next(), watch.last["pch"]["used"], project.value("k")) == (1, 0, 9)


@pytest.mark.slow
def test_watch_survives_errors_a_broken_manifest_and_a_branch_switch(project, watch):
    manifest = "[modules.k]\nsources = 'src/**/*.cu'\neach_source = true\n"
    project.manifest(manifest)
    project.write("src/a.cu", '#include "later.h"\n' + storing("V"))
    watch.next(ok=False)
    project.write("src/later.h", "#define V 1\n")
    assert watch.next() == 1
    project.manifest("[modules")
    watch.next(ok=False)
    project.manifest(manifest)
    assert watch.next() == 0
    project.write("src/new/b.cu", storing(2))
    assert (watch.next(), project.value("k", source="b")) == (1, 2)

    project.write("other/a.cu", storing(3))
    shutil.rmtree(project.root / "src")
    (project.root / "other").rename(project.root / "src")
    wait_for(lambda: watch.summary()["ok"] and len(project.index()["modules"]) == 1)
    assert project.value("k") == 3
    project.write("src/a.cu", storing(4))
    assert (watch.next(), project.value("k")) == (1, 4)
    watch.assert_idle()


@pytest.mark.slow
def test_watch_cancels_the_job_that_an_edit_outdates(compiler, project, watch):
    project.manifest("[modules.k]\nsources = 'k.cu'")
    project.write("k.cu", storing(1))
    watch.next()
    project.write("k.cu", ENDLESS)
    wait_for(project.busy_workers)
    project.write("k.cu", storing(2))
    assert (watch.next(), project.value("k")) == (1, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compiler", "seed"), [("nvrtc", 1), ("nvrtc", 2), ("nvcc", 3)], indirect=["compiler"]
)
def test_random_edits_always_give_what_a_clean_build_gives(project, compiler, seed):
    chance = random.Random(seed)
    # With nvcc there is no PCH for variants to share.
    variants, heavy = (3, HALF) if compiler == "nvrtc" else (1, "")
    optional = ["early/a.h", "early/b.h", "a.h", "include/flag.h"]

    def header(name):
        nested = '#include "b.h"\n' if name.endswith("a.h") else ""
        return (
            f"{nested}#undef {name[-3].upper()}\n#define {name[-3].upper()} {chance.randrange(3)}\n"
        )

    def source():
        flag = "#if __has_include(<flag.h>)\n#define F 1\n#else\n#define F 0\n#endif\n"
        return (
            heavy
            + '#include "a.h"\n'
            + flag
            + storing(f"A * 1000 + B * 100 + F * 10 + NT + D + {chance.randrange(2)}")
        )

    def manifest():
        folders = chance.sample(["early", "include"], 2)
        matrix = chance.sample(range(4), variants)
        text = f"include_dirs = {folders}\ndefines.D = {chance.randrange(2)}\n"
        project.manifest(f"{text}[modules.k]\nsources = 'k.cu'\nmatrix.NT = {matrix}")

    for name in ("include/a.h", "include/b.h"):
        project.write(name, header(name))
    project.write("k.cu", source())
    manifest()
    for _ in range(7):
        for name in chance.sample([*optional, "include/a.h", "include/b.h", "k.cu", "manifest"], 2):
            if name == "manifest":
                manifest()
            elif name in optional and (project.root / name).exists():
                (project.root / name).unlink()
            else:
                project.write(name, source() if name == "k.cu" else header(name))
        project.build()
        assert project.outputs() == project.clean_build()[0]


@pytest.mark.slow
def test_a_deleted_or_damaged_output_is_restored(project, driver):
    project.write("k.cu", storing(1))
    driver.next()
    before = project.outputs()
    project.write("build/kernels/k.fatbin", "damaged")
    assert (driver.next(), project.outputs()) == (0, before)
    (project.root / "build").rename(project.root / "gone")
    assert (driver.next(), project.outputs()) == (0, before)
