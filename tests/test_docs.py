"""Runs the pages as they are printed, and compares what they state with the code.

A page's fenced blocks are taken in order, in an empty folder. `sh` and `python` blocks are run,
each in a new process, and a `cd` lasts. A `toml` block is read as part of a manifest, and `text`
blocks are left alone. A comment on the line before a block changes that:

    <!-- file: NAME -->    the block is saved under this name
    <!-- output -->        the block before must print exactly this to standard output
    <!-- gpu -->           the block is run only by tests/gpu
    <!-- skip: WHY -->     the block is not run
"""

import argparse
import ast
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
from dataclasses import dataclass

import pytest

from batchjit import events, options
from batchjit.cli.arguments import _parser
from batchjit.manifest import load, settings
from launcher.helpers import calls
from support import CONFIGS, ROOT, needs

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
# These go on in the project that this page leaves.
START = "docs/getting-started.md"
SEQUELS = [f"docs/{name}.md" for name in ("python", "commands", "cache", "ci", "scaling-out")]
# Its commands are the benchmarks.
NOT_RUN = "docs/performance.md"
MARKS = {"README.md": [], "docs/launcher.md": [pytest.mark.slow, needs("nvcc", "cmake", "ccache")]}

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
            known = runs or block.mark == "file" or (block.mark, block.language) == ("", "toml")
            assert known, f"mark this `file` or `skip`:\n{block.text}"
            found.append(block)
    return found


class Reader:
    """Someone who follows a page."""

    def __init__(self, project):
        self.folder, self._trail = project.root, project.scratch / "folder"
        path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
        self._env = os.environ | project.env | {"PATH": path, "TRAIL": str(self._trail)}
        self._env |= {"PIP_NO_INDEX": "1", "PIP_NO_CACHE_DIR": "1"}
        self._env["CCACHE_DIR"] = f"{project.cache}-ccache"

    def follow(self, page):
        """Do all that needs no GPU."""
        for block in blocks(page):
            if block.mark != "gpu":
                self.do(block)

    def do(self, block):
        if block.mark == "file":
            (self.folder / block.detail).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / block.detail).write_text(block.text)
            return
        if block.language == "toml":
            rest = {"name": "example", "modules": {"k": {"sources": "k.cu"}}}
            load.load(str(self.folder / "batchjit.toml"), table=rest | tomllib.loads(block.text))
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
    "page",
    [
        pytest.param(page, marks=MARKS.get(page, pytest.mark.slow))
        for page in PAGES
        if page != NOT_RUN and blocks(page)
    ],
)
def test_a_page_works_as_printed(project, page):
    reader = Reader(project)
    if page in SEQUELS:
        reader.follow(START)
    reader.follow(page)
    if page == "docs/launcher.md":
        # A recipe would also succeed if its calls never reached the launcher, or were passed on.
        counts = calls(project)
        assert (counts["compiled"] + counts["hit"], counts["passed_on"]) == (3, 0)


def prose(page):
    return _BLOCK.sub("", (ROOT / page).read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", [*PAGES, "CONTRIBUTING.md"])
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", prose("README.md"), re.M)
    assert sorted(listed) == PAGES[1:]


def rows(page, heading):
    """For each row of the first table under a heading, the quoted words in each cell."""
    below = prose(page).partition(f"# {heading}\n")[2]
    lines = re.search(r"(?:^\|.*\n)+", below, re.M)[0].splitlines()[2:]
    return [[re.findall(r"`(.+?)`", cell) for cell in line.split("|")[1:-1]] for line in lines]


@pytest.mark.parametrize(
    ("page", "heading", "keys"),
    [
        ("docs/manifest.md", "Top level", load._TOP_LEVEL),
        ("docs/manifest.md", "Module keys", load._MODULE),
        ("docs/manifest.md", "Settings", settings.READERS),
        ("docs/ci.md", "limits", settings.LIMITS),
    ],
)
def test_a_table_has_the_keys_that_the_code_reads(page, heading, keys):
    assert sorted(key for row in rows(page, heading) for key in row[0]) == sorted(keys)


def test_the_table_of_flags_is_that_of_the_code():
    def row(name, flag):
        long = " ".join(filter(None, [options.spelled(name), flag.value]))
        names = [each for each in (flag.short, long) if each and flag.help]
        return [names, [flag.variable] if flag.variable else []]

    printed = [each[:2] for each in rows("docs/commands.md", "Flags of `build`")]
    assert sorted(printed) == sorted(row(*each) for each in options.FLAGS.items())


def test_every_command_and_its_flags_are_in_the_manual():
    (commands,) = [a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction)]
    listed = {row[0][0].split()[0] for row in rows("docs/commands.md", "Commands")}
    assert listed == {*commands.choices, "--version"}
    manual = " ".join((ROOT / page).read_text() for page in PAGES)
    flags = {
        flag
        for parser in commands.choices.values()
        for action in parser._actions
        for flag in action.option_strings
    }
    assert flags - {"-h", "--help"} <= set(re.findall(r"-[\w-]+", manual))
    for command, rest in re.findall(r"\bbatchjit (\w+)((?: [^\s`#|]+)*)", manual):
        if parser := commands.choices.get(command):
            assert set(re.findall(r" (--[\w-]+)", rest)) <= parser._option_string_actions.keys()


def test_the_table_of_events_has_every_event_and_field():
    table = {row[0][0]: set(row[1]) for row in rows("docs/commands.md", "JSON events")}
    kinds = {*events.Event.__subclasses__(), *events.Subject.__subclasses__()} - {events.Subject}
    assert table.keys() == {kind.__struct_config__.tag for kind in kinds}
    for kind in kinds:
        # These two refer to the row of `job` for the fields that they share with it.
        shared = table["job"] if kind in (events.Planned, events.Explained) else set()
        assert set(kind.__struct_fields__) <= table[kind.__struct_config__.tag] | shared


def test_troubleshooting_quotes_real_messages():
    texts = [
        "".join(p.value if isinstance(p, ast.Constant) else "…" for p in node.values)
        if isinstance(node, ast.JoinedStr)
        else str(node.value)
        for path in (ROOT / "batchjit").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.JoinedStr | ast.Constant)
    ]
    quoted = re.findall(r"^\| `` (.*?) `` \|", prose("docs/troubleshooting.md"), re.M)
    assert quoted
    assert [each for each in quoted if not any(each in text for text in texts)] == []


def test_nothing_asks_pypi_for_batchjit():
    """The name is not ours there, so pip would run a stranger's code."""
    bare = r"""(?:pip install ['"]?|requires = \[.*['"])batchjit(?:\[\w+\])?(?:['"`=<>~](?!s)|$)"""
    files = [ROOT / page for page in PAGES] + list(CONFIGS.glob("*/*.toml"))
    for path in [*files, *(ROOT / "batchjit").rglob("*.py")]:
        assert not re.search(bare, path.read_text(), re.M), path


def test_the_architecture_page_names_every_package():
    named = set(
        re.findall(r"`[\w/]*?(\w+)/`", prose("docs/architecture.md") + prose("CONTRIBUTING.md"))
    )
    found = [*ROOT.glob("batchjit/**/__init__.py"), *ROOT.glob("workers/**/__init__.py")]
    assert {path.parent.name for path in found} <= named


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_source_files_that_a_page_names_exist(page):
    found = [str(p) for top in ("batchjit", "workers", "tests") for p in (ROOT / top).rglob("*.*")]
    for name in re.findall(r"`([\w/]+\.(?:py|cpp))`", prose(page)):
        assert any(path.endswith(f"/{name}") for path in found), name
