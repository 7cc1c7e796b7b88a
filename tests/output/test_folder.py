"""What a build may replace or remove."""

import pytest

from support import READABLE, storing

MATRIX = "[modules.k]\nsources = 'k.cu'\nmatrix.VALUE = [11, 12, 13]\n"


@pytest.mark.slow
def test_a_build_removes_only_what_an_index_listed(project):
    project.write("k.cu", storing("VALUE"))
    project.manifest(MATRIX + "[modules.j]\nsources = 'k.cu'\ndefines.VALUE = 5")
    project.build()
    project.write("build/kernels/mine.fatbin", "mine")
    project.manifest(
        MATRIX.replace("12, 13", "14") + "[modules.j]\nsources = 'k.cu'\ndefines.VALUE = 6"
    )
    project.build("--module", "k")
    names = {"k.VALUE-11.fatbin", "k.VALUE-14.fatbin", "j.fatbin", "mine.fatbin", "index.json"}
    assert project.outputs().keys() == names
    assert (project.value("j"), project.value("k", VALUE=14)) == (5, 14)


@pytest.mark.slow
def test_an_index_cannot_make_a_build_delete_elsewhere(project):
    project.write("k.cu", storing("VALUE"))
    project.manifest(MATRIX)
    project.build()
    index = project.out / "index.json"
    index.write_text(index.read_text().replace("k.VALUE-11.fatbin", "../../k.cu"))
    project.build()
    assert (project.root / "k.cu").exists()
    index.write_text('{"pages": []}')
    assert "is not batchjit's" in project.build(status=2).stderr


@pytest.mark.slow
def test_a_failed_build_leaves_the_folder_as_it_was(project):
    project.manifest(MATRIX)
    project.write("k.cu", "oops")
    project.build(status=1)
    assert not (project.root / "build").exists()
    project.write("k.cu", storing("VALUE"))
    project.build()
    before = project.outputs()
    project.write("k.cu", "oops")
    assert project.build("-j", "1", status=1).compiled == 1
    project.write("k.cu", 'static_assert(VALUE != 11, "no");\n' + storing("VALUE + 1"))
    summary = project.build("-j", "1", "--keep-going", status=1).summary
    assert (summary["ok"], summary["compiled"], summary["failed"]) == (False, 3, 1)
    assert project.outputs() == before


@pytest.mark.slow
def test_an_emitted_file_that_the_user_replaced_is_not_removed(project):
    module = f"[modules.k]\ncode = '''{storing(1)}'''"
    project.manifest(module, 'emit = "python"\n' + READABLE)
    project.build()
    project.write("build/kernels/__init__.py", "mine = True\n")
    assert project.build("--no-cache", status=2).compiled == 0
    project.manifest(module)
    project.build()
    assert project.outputs().keys() == {"__init__.py", "index.json", "k.fatbin"}
