"""PCHs in the cache: when one is made, when a later process loads it, and when it must not."""

import json
import os
import random
import resource
import shutil
import tempfile
from pathlib import Path

import pytest

from support import HALF, storing, toolchain_env, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.own_process]

ONE = "[modules.k]\nsources = 'k.cu'\n"
FOUR = ONE + "matrix.NT = [1, 2, 3, 4]\n"


def kept(project):
    return sorted(project.cache.glob("*/*.pch"))


def edit(project, value, *flags, head='#include "base.h"\n', **options):
    """Build with another constant in the source. Returns how many PCHs were made, and used."""
    project.write("k.cu", head + storing(f"BASE + {value}"))
    run = project.build("-j", "1", *flags, **options)
    assert run.events("notice") == []
    return run.pch["created"], run.pch["used"]


def value(project):
    return project.value("k", NT=4)


@pytest.fixture
def built(project):
    """Four variants, whose PCH is in the cache."""
    project.write("base.h", HALF + "constexpr int BASE = 100;\n")
    project.manifest(FOUR)
    assert edit(project, 1) == (1, 4)
    return project


@pytest.mark.parametrize("release", [None, "12.9", "13.0"])
def test_a_later_process_loads_it_and_gives_the_same_bytes(project, release):
    project.env |= toolchain_env(release) if release else {}
    project.write(
        "base.h", HALF + "constexpr int BASE = 100;\n__device__ void f() { int unused; }\n"
    )
    project.manifest(FOUR)
    assert (edit(project, 1), len(kept(project))) == ((1, 4), 1)
    project.write("k.cu", '\n#include "base.h"\n' + storing("BASE + NT"))
    run = project.build()
    assert (run.pch["created"], run.pch["used"], value(project)) == (0, 4, 104)
    assert [each["line"] for each in run.events("diagnostic")] == [3] * 4
    compiles = [each for each in run.events("job") if each["kind"] == "compile"]
    assert {(each["pch"], each["pch_creator"]) for each in compiles} == {("used", None)}
    assert project.outputs() == project.clean_build()[0]


def test_it_is_stale_under_the_rules_of_results(built):
    built.write("base.h", HALF + "constexpr int BASE = 200;\n")
    assert (edit(built, 2), value(built)) == ((1, 4), 202)
    built.write("base.h", HALF + "constexpr int BASE = 100;\n")
    assert (edit(built, 3), value(built)) == ((0, 4), 103)
    assert edit(built, 4, "-D", "OTHER") == (1, 4)

    # A header that hides the toolkit's, where the PCH's creation had looked in vain.
    built.write("base.h", '#include "cuda_fp16.h"\nconstexpr int BASE = sizeof(__half);\n')
    assert (edit(built, 5), value(built)) == ((1, 4), 7)
    built.write("cuda_fp16.h", "#include <vector_types.h>\nusing __half = double;\n")
    assert (edit(built, 6), value(built)) == ((1, 4), 14)


def test_another_checkout_and_another_source_load_it(built, new_project):
    other = new_project("other", built.root)
    other.env["BATCHJIT_CACHE_DIR"] = str(built.cache)
    other.write("new.cu", '#include "base.h"\n' + storing("BASE + NT"))
    other.manifest(FOUR.replace("k.cu", "new.cu"))
    pch = other.build().pch
    assert (pch["created"], pch["used"], value(other)) == (0, 4, 104)


def test_one_compile_makes_one_only_if_an_earlier_build_had_the_same_headers(project):
    project.manifest(ONE)
    for base in (100, 200):
        project.write("base.h", f"{HALF}#define BASE {base}\n")
        assert edit(project, 0) == (0, 0)
    assert [edit(project, n) for n in (1, 2)] == [(1, 1), (0, 1)]
    assert project.value("k") == 202


def test_one_that_could_not_be_kept_is_not_made_again_until_there_is_room(project):
    project.manifest(ONE)
    project.write("base.h", f"{HALF}#define BASE 1\n")
    small = {"BATCHJIT_PCH_SIZE": "1MiB"}
    assert [edit(project, n, env=small) for n in range(4)] == [(0, 0), (1, 1), (0, 0), (0, 0)]
    assert [edit(project, n) for n in (4, 5)] == [(1, 1), (0, 1)]


def test_a_folder_in_its_place_is_left_alone(built):
    (path,) = kept(built)
    path.unlink()
    path.mkdir()
    built.run("cache", "clear")
    assert path.is_dir()


def test_the_includes_above_a_header_that_is_being_edited_get_one(project):
    project.manifest(ONE)
    counts = []
    for base, own in ((100, 0), (200, 0), (300, 0), (300, 1), (400, 1)):
        project.write("base.h", f"#define BASE {base}\n")
        counts.append(edit(project, own, head=HALF + '#include "base.h"\n'))
        assert project.value("k") == base + own
    assert counts == [(0, 0), (1, 1), (0, 1), (0, 1), (0, 1)]


def test_a_header_that_cannot_be_shared_is_not_tried_again(project):
    project.write("base.h", "constexpr int BASE = NT;\n")
    project.manifest(FOUR)
    head = HALF + '#include "base.h"\n'
    assert [edit(project, n, head=head) for n in (10, 20)] == [(1, 3), (0, 4)]
    assert value(project) == 24


def flip(place):
    def harm(path):
        data = bytearray(path.read_bytes())
        data[place(data)] ^= 1
        path.write_bytes(data)

    return harm


def as_link(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


def of_another_user(path):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(path, 12345, -1)


HARM = {
    "a bit of the head": flip(lambda data: 4096),
    "a bit of a name": flip(lambda data: data.index(b"BASE\0")),
    "a bit of the last piece": flip(lambda data: len(data) // 4096 * 4096 - 8192),
    "a bit of the record": flip(lambda data: -40),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "empty": lambda path: path.write_bytes(b""),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "others can write it": lambda path: path.chmod(0o646),
    "the group can write it": lambda path: path.chmod(0o660),
    "another user's": of_another_user,
    "a link": as_link,
}


@pytest.mark.parametrize("harm", HARM)
def test_a_damaged_or_foreign_one_costs_only_time(built, harm):
    HARM[harm](*kept(built))
    built.write("k.cu", '#include "base.h"\n' + storing("BASE + 2"))
    run = built.build("-j", "1")
    assert (run.pch["created"], value(built)) == (1, 102)
    assert all(each["pch_creator"] is not None for each in run.events("job") if each["pch"])
    assert harm == "a folder" or edit(built, 3) == (0, 4)


def test_one_with_another_ones_name_or_image_is_refused(built):
    (first,) = kept(built)
    built.write("base.h", HALF + "constexpr int BASE = 200;\n")
    assert edit(built, 1) == (1, 4)
    (second,) = set(kept(built)) - {first}
    image, whole = first.read_bytes(), second.read_bytes()
    pages = len(whole) // 4096 * 4096
    for number, forged in enumerate([image, image[:pages] + whole[pages:]], 2):
        second.write_bytes(forged)
        assert (edit(built, number)[0], value(built)) == (1, 200 + number)


@pytest.mark.parametrize(
    ("limit", "size", "uses"),
    [
        (resource.RLIMIT_AS, 8 << 30, (1, 3)),
        (resource.RLIMIT_STACK, resource.RLIM_INFINITY, (1, 3)),
    ],
    ids=["ulimit -v", "ulimit -s"],
)
def test_a_process_that_has_the_compiler_elsewhere_makes_its_own(built, limit, size, uses):
    if resource.getrlimit(limit)[1] != resource.RLIM_INFINITY:
        pytest.skip("the limit cannot be raised")
    limited = {"preexec_fn": lambda: resource.setrlimit(limit, (size, size))}
    assert (edit(built, 2, **limited), value(built)) == (uses, 102)
    lasts = limit == resource.RLIMIT_STACK
    assert edit(built, 3, **limited) == ((0, 4) if lasts else (1, 4))


def test_they_have_a_cap_of_their_own(built):
    (first,) = kept(built)
    results = set(built.cache.glob("*/*/*.result"))
    one_and_a_half = {"BATCHJIT_PCH_SIZE": str(first.stat().st_size * 3 // 2)}
    assert edit(built, 2, "-D", "A", env=one_and_a_half) == (1, 4)
    assert (len(kept(built)), first.exists()) == (1, False)
    assert results < set(built.cache.glob("*/*/*.result"))
    assert edit(built, 3, "-D", "A", env={"BATCHJIT_CACHE_SIZE": "1MiB"}) == (0, 4)


@pytest.mark.parametrize(
    ("flags", "size"), [([], "0"), ([], "1MiB"), (["--no-cache"], "4G"), (["--no-pch"], "4G")]
)
def test_none_is_kept(project, flags, size):
    project.write("base.h", HALF + "#define BASE 100\n")
    project.manifest(FOUR)
    edit(project, 1, *flags, env={"BATCHJIT_PCH_SIZE": size})
    assert kept(project) == []


def test_none_reaches_the_remote_cache(built, tmp_path):
    assert edit(built, 2, "-D", "A", "--remote-cache", tmp_path / "remote") == (1, 4)
    sizes = [path.stat().st_size for path in (tmp_path / "remote").rglob("*") if path.is_file()]
    assert 0 < sum(sizes) < 1 << 20


def test_prune_drops_them_first_and_clear_drops_them_too(built):
    def stats():
        return built.run("cache", "stats", "--json").events()[0]

    before = stats()
    assert (before["pchs"], before["max_pch_bytes"]) == (1, 4 << 30)
    assert before["bytes"] < 1 << 20 < before["pch_bytes"]
    built.run("cache", "prune")
    assert stats() == before
    built.run("cache", "prune", "--max-size", "1MiB")
    assert (stats()["pchs"], stats()["files"]) == (0, before["files"])
    assert edit(built, 2) == (1, 4)
    built.run("cache", "clear")
    assert list(built.cache.iterdir()) == []


def test_builds_that_share_a_cache_and_are_killed_while_they_write_one(built, new_project, request):
    """PCH_KILLS=100 makes a long run."""
    other = new_project("other", built.root)
    other.env["BATCHJIT_CACHE_DIR"] = str(built.cache)
    # From another file system a PCH is copied, which takes long enough to be caught.
    scratch = Path(tempfile.mkdtemp(dir="/dev/shm"))
    request.addfinalizer(lambda: shutil.rmtree(scratch, ignore_errors=True))
    built.env["TMPDIR"] = str(scratch)
    draw, caught = random.Random(1), 0
    for number in range(int(os.environ.get("PCH_KILLS", 2))):
        shutil.rmtree(kept(built)[0].parent)
        for project in (built, other):
            project.write("k.cu", '#include "base.h"\n' + storing(f"BASE + {number} + 1000"))
        other.write("k.cu", (other.root / "k.cu").read_text() + "// its own\n")
        with built.start("build", "-j", "1") as first, other.start("build", "--json") as second:
            wait_for(
                lambda: list(built.cache.glob("*/*.pch*")) or first.poll() is not None, pause=0
            )
            draw.choice([first, first, second]).kill()
            caught += bool(list(built.cache.glob("*/*.pch.*.tmp")))
            last = second.communicate()[0].splitlines()[-1:]
            first.communicate()
        assert second.returncode or json.loads(*last)["ok"]
        assert edit(built, 10 + number)[1] == 4
        assert value(built) == 110 + number
    print(f"{caught} were caught in mid-write")


def test_a_job_that_takes_two_compiles_loads_it_twice(built):
    # The kernel's name is hidden from the guess, so its types are asked for in a second compile.
    hidden = '#define CAT(a, b) a##b\nextern "C" __global__ void CAT(hid, den)(float* p) {}\n'
    assert edit(built, 2, head='#include "base.h"\n' + hidden) == (0, 4)
    assert built.entry("k", NT=1)["parameters"]["hidden"][0]["type"] == "float*"


def test_one_that_is_damaged_under_watch_is_not_used(project):
    project.write("base.h", HALF + "constexpr int BASE = 100;\n")
    project.write("k.cu", '#include "base.h"\n' + storing("BASE"))
    project.manifest(ONE)
    with project.start("watch", "--json") as process:
        try:
            summaries = (json.loads(line) for line in process.stdout if '"summary"' in line)
            next(summaries)
            HARM["a bit of a name"](*kept(project))
            project.write("k.cu", '#include "base.h"\n' + storing("BASE + 1"))
            assert (next(summaries)["ok"], project.value("k")) == (True, 101)
        finally:
            process.terminate()


def test_the_scratch_folder_may_be_on_another_file_system(built):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        assert edit(built, 2, "-D", "A", env={"TMPDIR": scratch}) == (1, 4)
    assert edit(built, 3, "-D", "A") == (0, 4)
