import os
import shutil
import subprocess
import sysconfig

import pytest

from support import CONFIGS, needs

pytestmark = needs("cmake", "g++")


def cmake(project, *arguments):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        ["cmake", *arguments],
        cwd=project.root,
        env=os.environ | project.env | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("generator", "tool"), [("Ninja", "ninja"), ("Unix Makefiles", "make")])
def test_the_example_rebuilds_after_an_edit_and_only_then(new_project, generator, tool):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    project = new_project("with space", copy_of=CONFIGS / "cmake")
    project.env["BATCHJIT_ARCHS"] = "80"
    program, header = project.root / "build/cubes", project.root / "kernels/grid.cuh"

    def steps():
        output = cmake(project, "--build", "build")
        return [step for step in ("CUDA kernels", "powers.c", "main.cpp") if step in output]

    def embedded():
        return project.fatbin("power", EXPONENT=3).read_bytes() in program.read_bytes()

    cmake(project, "-B", "build", "-G", generator)
    assert steps() == ["CUDA kernels", "powers.c", "main.cpp"]
    assert embedded()
    printed = subprocess.run([program], capture_output=True, text=True).stdout
    entry = project.entry("power", EXPONENT=3)
    assert f"{entry['kernels']['power<int>']}, in a fatbin of {entry['size']} bytes" in printed
    assert steps() == []

    header.write_text(header.read_text().replace("threadIdx.x", "threadIdx.y"))
    assert steps() == ["CUDA kernels", "powers.c"]
    assert project.entry("power", EXPONENT=3)["sha256"] != entry["sha256"]
    assert embedded()
    assert steps() == []

    header.write_text(header.read_text() + "// This changes no code.\n")
    assert steps() == ["CUDA kernels"]
    assert steps() == []
