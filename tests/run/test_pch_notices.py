"""A build says where it lost a PCH, if that cost real time."""

import pytest

from batchjit import api
from batchjit.run.pch import losses
from support import HALF, storing

pytestmark = pytest.mark.slow

FOUR = "[modules.k]\nsources = 'k.cu'\nmatrix.NT = [1, 2, 3, 4]\n"
LIB = '#include "lib.h"\n'


def notices(project, jobs=1, **options):
    events = []
    api.build(project.root, cache_dir=project.cache, jobs=jobs, on_event=events.append, **options)
    said = [each["message"] for each in events if each["event"] == "notice"]
    return [each.removeprefix(f"{project.root}/") for each in said]


@pytest.fixture
def any_loss_counts(monkeypatch):
    monkeypatch.setattr(losses, "_SECONDS", 0)
    monkeypatch.setattr(losses, "_SHARE", 0)


@pytest.mark.parametrize(
    ("header", "head", "place", "fix"),
    [
        ("\n#pragma pack(4)\n", LIB, "lib.h:2", "this pragma could be lost"),
        ('#define P _Pragma("pack(4)")\n\nP\n', LIB, "lib.h:3", "this pragma could be lost"),
        ("// a\n#if 0\n#endif\n#if NT > 2\n#endif\n", LIB, "lib.h:4", "expands a macro of the matrix"),
        ("constexpr int N = NT;\n", LIB, "lib.h:1", "expands a macro of the matrix"),
        ("constexpr auto NAME = __BASE_FILE__;\n", LIB, "lib.h:1", "uses the source's name"),
        ("", "// a\n\ntypedef int T;\n" + LIB, "k.cu:3", "move the includes above this line"),
        ("", LIB + "#define NT 1\n", "k.cu:2", "put it under #ifndef"),
    ],
)  # fmt: skip
def test_one_notice_names_the_file_the_line_and_the_fix(
    project, any_loss_counts, header, head, place, fix
):
    project.write("lib.h", header + HALF)
    for value in (1, 2):
        project.write("k.cu", head + storing(value))
        project.manifest(FOUR.replace("[1, 2, 3, 4]", "[2, 3, 4, 5]"))
        (notice,) = notices(project)
        assert notice.startswith(f"{place} costs the precompiled header")
        assert fix in notice


def test_inline_code_with_debug_info_is_told_to_move_to_a_file(project, any_loss_counts):
    code = f"code = '''#include <cooperative_groups.h>\n{storing('NT')}'''"
    project.manifest("debug = 'lines'\n" + FOUR.replace("sources = 'k.cu'", code))
    (notice,) = notices(project)
    assert notice.endswith("with debug info, `code` gets none; move it to a file in `sources`")


def test_no_notice_where_nothing_is_lost_or_none_was_wanted(project, any_loss_counts):
    project.write("k.cu", HALF + storing("NT"))
    project.manifest(FOUR)
    assert notices(project) == []
    project.write("k.cu", "struct S;\n" + HALF + storing("NT"))
    assert notices(project, no_pch=True) == []
    project.write("k.cu", "struct T;\n" + HALF + storing("NT"))
    project.manifest("pch = false\n" + FOUR)
    assert notices(project) == []
    project.manifest(FOUR.replace("1, 2, 3, 4", "5"))
    assert notices(project) == []


def test_jobs_that_all_start_at_once_lose_nothing_to_a_late_include(project, any_loss_counts):
    project.write("tail.h", "")
    project.write("k.cu", f'{HALF}{storing("NT")}\n#include "tail.h"\n')
    project.manifest(FOUR)
    assert notices(project, jobs=4) == []


def test_a_small_loss_gets_no_notice(project):
    project.write("k.cu", "struct S;\n" + HALF + storing("NT"))
    project.manifest(FOUR)
    assert notices(project) == []


@pytest.mark.parametrize(("obstacle", "uses"), [("struct S;\n", 1), ('#include "pack.h"\n', 0)])
def test_a_pch_that_holds_too_little_is_not_used(project, any_loss_counts, obstacle, uses):
    project.write("pack.h", "#pragma pack(8)\n")
    project.write(
        "k.cu", HALF + obstacle + "#include <cub/block/block_reduce.cuh>\n" + storing("NT")
    )
    project.manifest(FOUR.replace(", 4", ""))
    assert project.build("-j", "1").pch["used"] == uses
    assert not list(project.cache.glob("*/*.pch"))
