"""The stand-ins for the standard headers."""

import pytest

from support import HALF, storing

K = "[modules.k]\nsources = 'k.cu'\n"


@pytest.mark.slow
@pytest.mark.parametrize("head", ["", HALF], ids=["plain", "through a PCH"])
def test_a_stand_in_never_changes_a_source_that_compiles_without(project, head):
    project.write(
        "ask.h",
        "#if __has_include(<cstdint>)\n#include <cstdint>\n#define V 2\n#else\n#define V 1\n#endif\n",
    )
    project.write("k.cu", head + '#include "ask.h"\n' + storing("V"))
    project.manifest(K + "matrix.NT = [1, 2, 3]")
    project.build("-j", "1")
    assert [project.value("k", NT=n) for n in (1, 2, 3)] == [1, 1, 1]
    assert project.outputs() == project.clean_build()[0]


def test_a_users_own_standard_header_wins(project):
    project.write("include/stdint.h", "#define V 3\n")
    project.write("k.cu", "#include <stdint.h>\n" + storing("V"))
    project.manifest("include_dirs = 'include'\n" + K)
    project.build()
    assert project.value("k") == 3
