"""A header that cannot be read is not an absent one."""

import ctypes
import os
import re

import pytest

from demand.helpers import start
from support import HALF, storing


def bound_by_permissions():
    """Run in the child: root gives up the two capabilities that let it read any file."""
    drop, dac_override, dac_read_search = 24, 1, 2
    for capability in (dac_override, dac_read_search) if os.geteuid() == 0 else ():
        assert ctypes.CDLL(None).prctl(drop, capability, 0, 0, 0) == 0


@pytest.fixture
def built(compiler, project):
    """Built with late/v.h, while early/ is empty."""
    (project.root / "early").mkdir()
    project.write("late/v.h", "#define V 2\n")
    project.write("k.cu", "#include <v.h>\n" + storing("V"))
    project.manifest("include_dirs = ['early', 'late']\n[modules.k]\nsources = 'k.cu'")
    project.build()
    return project


@pytest.mark.slow
@pytest.mark.parametrize("locked", ["early/v.h", "early"])
def test_an_unreadable_header_fails_the_build_until_it_is_readable(built, locked):
    built.write("early/v.h", "#define V 1\n")
    (built.root / locked).chmod(0)
    run = built.build(status=1, preexec_fn=bound_by_permissions)
    (built.root / locked).chmod(0o700)
    (error,) = run.events("diagnostic")
    # GCC looks there for a header of its own first.
    assert re.search(
        r"early/(v|stdc-predef)\.h cannot be read \(Permission denied", error["message"]
    )
    assert run.events("restart") == []
    built.build()
    assert built.value("k") == 1


@pytest.mark.slow
def test_an_unreadable_folder_that_is_named_like_a_header_is_passed_over(built):
    (built.root / "early/v.h").mkdir(mode=0)
    built.build("--no-cache", preexec_fn=bound_by_permissions)
    (built.root / "early/v.h").rmdir()
    assert built.value("k") == 2


@pytest.mark.slow
def test_a_link_that_leads_in_a_circle_fails_has_include_and_a_pch_too(built):
    (built.root / "early/loop.h").symlink_to("loop.h")
    built.write("late/v.h", "#if __has_include(<loop.h>)\n#endif\n")
    built.write("k.cu", HALF + "#include <v.h>\n" + storing("N"))
    built.manifest(
        "include_dirs = ['early', 'late']\n[modules.k]\nsources = 'k.cu'\nmatrix.N = [1, 2, 3, 4]"
    )
    run = built.build("--keep-going", status=1)
    assert run.summary["failed"] == 4
    assert "early/loop.h cannot be read" in run.stderr


@pytest.mark.slow
def test_an_unreadable_folder_that_a_glob_passes_over_gives_a_notice(project):
    project.write("src/k.cu", storing(1))
    project.write("src/closed/j.cu", storing(2)).parent.chmod(0)
    project.manifest("[modules.k]\nsources = 'src/**/*.cu'\neach_source = true")
    run = project.build(preexec_fn=bound_by_permissions)
    asking = "import batchjit; batchjit.jit(arch='80').module('k', source='k')"
    with start(project, asking, preexec_fn=bound_by_permissions) as program:
        assert "src/closed cannot be read" in program.communicate()[1]
    (project.root / "src/closed").chmod(0o700)
    (notice,) = run.events("notice")
    assert "src/closed cannot be read" in notice["message"]
    assert project.build().events("notice") == []
