"""The depfile, under make and ninja."""

import os
import re
import subprocess
import sys
import sysconfig

import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchjit
from batchjit.folders import Routes
from support import READABLE, ROOT, needs, storing


@pytest.mark.slow
def test_make_rebuilds_by_the_depfile(new_project):
    project = new_project("with space")
    header = project.write("include/v$1.h", "#define V 7\n")
    project.write("src/k.cu", '#include "v$1.h"\n' + storing("V"))
    project.manifest("include_dirs = 'include'\n[modules.k]\nsources = 'src/*.cu'")
    target = str(project.out / "index.json").replace(" ", "\\ ")
    rule = (
        f"{target}:\n\t{sys.executable} -m batchjit build --depfile build/k.d\n-include build/k.d\n"
    )
    project.write("Makefile", rule)

    def ran():
        made = subprocess.run(
            ["make"],
            cwd=project.root,
            env=os.environ | project.env,
            capture_output=True,
            check=True,
        )
        return b"batchjit build" in made.stdout

    assert [ran(), ran()] == [True, False]
    os.utime(header)
    assert [ran(), ran()] == [True, False]
    project.write("src/v$1.h", "#define V 8\n")
    assert (ran(), project.value("k")) == (True, 8)


def recipe(language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs/packaging.md").read_text(), re.S)[1]


def is_due(project, out):
    """Whether make would build, by the depfile beside the project."""
    rule = f"--eval={project.root / out / 'index.json'}: ; @true"
    status = subprocess.run(["make", "-q", rule, "-f", project.root.parent / "k.d"]).returncode
    assert status in (0, 1)
    return status == 1


@pytest.mark.slow
@needs("make", "ninja")
@pytest.mark.parametrize(("tool", "file"), [("make", "Makefile"), ("ninja", "build.ninja")])
def test_the_recipes_of_the_manual(project, tool, file):
    project.write(file, recipe(tool))
    project.write("one/sub/a.h", '#include "../v.h"\n')
    project.write("one/v.h", "#define V 1\n")
    project.write("two/sub/a.h", "#define V 3\n")
    project.write("links/v.h", "#error only a tool that shortens sub/.. looks here\n")
    link = project.root / "links/sub"
    link.symlink_to("../one/sub")
    project.write("k.cu", "#include <a.h>\n" + storing("V"))
    project.manifest("include_dirs = 'links/sub'\n[modules.k]\nsources = 'k.cu'")
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]

    def ran():
        env = os.environ | project.env | {"PATH": path}
        return b"batchjit build" in subprocess.check_output([tool], cwd=project.root, env=env)

    assert [ran(), ran()] == [True, False]
    (project.root / "one/v.h").write_text("#define V 2\n")
    assert [ran(), project.value("k"), ran()] == [True, 2, False]
    link.unlink()
    link.symlink_to("../two/sub")
    assert [ran(), project.value("k"), ran()] == [True, 3, False]
    (project.root / "build/kernels.d").unlink()
    assert [ran(), ran()] == [True, False]


@pytest.mark.slow
@needs("make")
@pytest.mark.parametrize(
    ("out", "sources", "new"),
    [
        (".", "*.cu", "new.cu"),
        ("src", "src/*.cu", "src/new.cu"),
        ("o", "src/**", "src/deep/er/new.cu"),
        ("o", "src/**/*.cu", "src/deep/er/new.cu"),
        ("o", "*/*.cu", "elsewhere/new.cu"),
        ("o", "src/*.cu", "elsewhere/target.txt"),
        ("o", "s*/k*.cu", "elsewhere/folder/k2.cu"),
    ],
)
def test_a_new_match_of_a_glob_is_seen(project, out, sources, new):
    project.write("k.cu", storing(1))
    project.write("src/k.cu", storing(1))
    for folder in ("src/deep/er", "elsewhere"):
        (project.root / folder).mkdir(parents=True)
    if "target" in new:
        (project.root / "src/dangling.cu").symlink_to(f"../{new}")
    if "folder" in new:
        (project.root / "src2").symlink_to("elsewhere/folder")
    module = f"[modules.k]\nsources = '{sources}'\neach_source = true"
    project.manifest(module, f"out = '{out}'\n{READABLE}")
    project.build("--depfile", project.root.parent / "k.d")
    assert not is_due(project, out)
    project.write(new, storing(2))
    assert is_due(project, out)


@needs("make")
def test_an_edit_that_comes_too_late_for_a_build_is_seen(project):
    project.write("k.cu", storing(1))
    project.manifest("[modules.k]\nsources = 'k.cu'")
    project.build()

    def edit(event):
        if event["event"] == "start":
            project.write("k.cu", storing(2))

    depfile = project.root.parent / "k.d"
    batchjit.build(project.root, cache_dir=project.cache, depfile=depfile, on_event=edit)
    assert project.value("k") == 1
    assert is_due(project, "build/kernels")


@given(st.lists(st.sampled_from(["a", "b", "up", "far", "gone", "..", ".", ""]), max_size=6))
def test_a_route_ends_where_the_system_does(tmp_path_factory, parts):
    root = tmp_path_factory.getbasetemp() / "routes"
    if not root.exists():
        (root / "a/b").mkdir(parents=True)
        for link, target in {"b": "a/b", "a/up": "../b/..", "a/b/far": root, "gone": "x/y"}.items():
            (root / link).symlink_to(target)
    path = "/".join([str(root), *parts])
    *links, real = Routes().of(path)
    assert real == os.path.realpath(path)
    assert all(map(os.path.islink, links))
    assert links or real == os.path.normpath(path)
