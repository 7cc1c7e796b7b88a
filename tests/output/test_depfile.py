"""The depfile, under make and ninja."""

import os
import subprocess
import sys

from support import storing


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
