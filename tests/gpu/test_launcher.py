"""Programs that the launcher built give right results, also after they kept their device code."""

import sys

import pytest

from launcher.helpers import LAUNCHER, calls, run
from support import CONFIGS, needs, needs_gpu
from test_docs import Reader, blocks

pytestmark = [needs_gpu, needs("nvcc", "ninja"), pytest.mark.own_process]

EXTENSION = """
import sys, torch
from torch.utils.cpp_extension import load
ops = load("ops", ["binding.cpp", "waves.cu"], build_directory=sys.argv[1])
print(*(f"{value:.1f}" for value in ops.square_wave([1.0, 2.0, 4.0], 4 / torch.pi)))
"""
BINDING = """
#include <pybind11/stl.h>
#include "waves.h"
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("square_wave", square_wave); }
"""


def printed(example, *command, env=None):
    ended = run(example, *command, env=env)
    assert ended.returncode == 0, (ended.stdout + ended.stderr).decode()
    return ended.stdout.decode().split()


def check_before_and_after_an_edit(example, build_and_run):
    header = (example.root / "waves.h").read_text()
    for added in ("", "enum Unused { ONE };\n"):
        example.write("waves.h", added + header)
        assert build_and_run() == ["1.0", "1.0", "-1.0"]
    assert (calls(example)["compiled"], calls(example)["reused"]) == (1, 1)


@needs("cmake")
@pytest.mark.parametrize("separable", ["OFF", "ON"])
def test_the_example(new_project, separable):
    example = new_project("waves", CONFIGS / "launcher")
    settings = {
        "COMPILER_LAUNCHER": LAUNCHER,
        "ARCHITECTURES": "native",
        "SEPARABLE_COMPILATION": separable,
    }
    flags = [f"-DCMAKE_CUDA_{name}={value}" for name, value in settings.items()]
    printed(example, "cmake", "-G", "Ninja", "-B", "build", *flags)

    def build_and_run():
        printed(example, "cmake", "--build", "build")
        return printed(example, "build/waves")

    check_before_and_after_an_edit(example, build_and_run)


def test_a_pytorch_extension(new_project):
    pytest.importorskip("torch")
    example = new_project("waves", CONFIGS / "launcher")
    example.write("binding.cpp", BINDING)
    (example.root / "build").mkdir()
    command, env = [sys.executable, "-c", EXTENSION, "build"], {"PYTORCH_NVCC": LAUNCHER}
    check_before_and_after_an_edit(example, lambda: printed(example, *command, env=env))


def test_the_manuals_extension_prints_what_it_says(project):
    pytest.importorskip("torch")
    reader = Reader(project)
    for block in blocks("docs/launcher.md"):
        if block.mark in ("file", "gpu"):
            reader.do(block)
    assert calls(project)["compiled"] == 1
