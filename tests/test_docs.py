"""Runs the pages as they are printed.

A page's fenced blocks are taken in order, in an empty folder. `sh` and `python` blocks are run,
each in a new process, and a `cd` lasts. `text` blocks are left alone. A comment on the line before
a block changes that:

    <!-- file: NAME -->    the block is saved under this name
    <!-- output -->        the block before must print exactly this to standard output
    <!-- gpu -->           the block is run only by tests/gpu
    <!-- skip: WHY -->     the block is not run
"""

import os
import re
import subprocess
import sys
import sysconfig
from dataclasses import dataclass

import pytest

from support import ROOT

_BLOCK = re.compile(r"^(?:<!-- (\w+)(?:: ([^\n]+))? -->\n)?```(\w*)\n(.*?)^```$", re.M | re.S)


@dataclass
class Block:
    mark: str
    detail: str
    language: str
    text: str
    output: str | None = None


def blocks(page):
    found = []
    text = (ROOT / page).read_text()
    matches = _BLOCK.findall(text)
    assert 2 * len(matches) == len(re.findall(r"^ *```", text, re.M)), "a fence was not understood"
    for block in (Block(*match) for match in matches):
        if block.mark == "output":
            found[-1].output = block.text
        elif block.mark == "skip":
            assert block.detail, f"say why this is skipped:\n{block.text}"
        elif block.mark == "file" or block.language != "text":
            runs = block.mark in ("", "gpu") and block.language in ("sh", "python")
            assert runs or block.mark == "file", f"mark this `file` or `skip`:\n{block.text}"
            found.append(block)
    return found


class Reader:
    """Someone who follows a page."""

    def __init__(self, project):
        self.folder, self._trail = project.root, project.scratch / "folder"
        path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
        self._env = os.environ | project.env | {"PATH": path, "TRAIL": str(self._trail)}

    def follow(self, page):
        """Do all that needs no GPU."""
        steps = [block for block in blocks(page) if block.mark != "gpu"]
        assert any(block.output for block in steps)
        for block in steps:
            self.do(block)

    def do(self, block):
        if block.mark == "file":
            (self.folder / block.detail).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / block.detail).write_text(block.text)
            return
        command = [sys.executable, "-c", block.text]
        if block.language == "sh":
            command = ["bash", "-eo", "pipefail", "-c", f'{block.text}printf %s "$PWD" >"$TRAIL"']
        done = subprocess.run(
            command, cwd=self.folder, env=self._env, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{block.text}\n{done.stderr}"
        assert block.output in (None, done.stdout), f"{block.text}\nprinted:\n{done.stdout}"
        if block.language == "sh":
            self.folder = self.folder / self._trail.read_text()


@pytest.mark.parametrize(
    "pages",
    [
        ["README.md"],
        ["docs/nvrtc.md"],
        ["docs/nvcc.md"],
        pytest.param(["docs/jit.md"], marks=pytest.mark.slow),
        pytest.param(["docs/moving.md"], marks=pytest.mark.slow),
        ["docs/getting-started.md", "docs/python.md"],
    ],
    ids=" ".join,
)
def test_the_pages_work_as_printed(project, pages):
    reader = Reader(project)
    for page in pages:
        reader.follow(page)
