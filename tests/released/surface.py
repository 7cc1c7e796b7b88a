"""All that a program can rely on, as lists of names. Run it to print them for a release."""

import importlib.metadata
import inspect
import json
import re
import shutil
import subprocess
import sys
import tempfile
import typing
from pathlib import Path

import batchjit

PROJECT = Path(__file__).parent / "e8e97c3/project"


def run(*arguments, cwd=None):
    command = [sys.executable, "-P", "-m", "batchjit", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def python_names(project):
    def described(name, value):
        yield name
        if inspect.isfunction(value) or inspect.ismethod(value):
            for place, each in enumerate(inspect.signature(value).parameters.values()):
                yield f"{name}({place}: {each.name}, {each.kind.name})"

    for name in batchjit.__all__:
        value = getattr(batchjit, name)
        yield from described(name, value)
        if inspect.isclass(value) and issubclass(value, Exception):
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:])
    library = batchjit.load(project / "build/kernels")
    for owner, value in {
        "Library": library,
        "Module": library.module("linked"),
        "BuildResult": batchjit.BuildResult,
        "jit()": batchjit.jit(project, no_cache=True),
    }.items():
        for name in dir(value):
            if not name.startswith("_"):
                yield from described(f"{owner}.{name}", getattr(value, name))
    (keywords,) = typing.get_args(typing.get_type_hints(batchjit.build)["options"])
    yield from (f"build({name}=)" for name in keywords.__annotations__)


def flags():
    for command in re.findall(r"^    (\w+)", run("--help").stdout, re.M):
        options = re.findall(r"^  -.*?(?=  |$)", run(command, "--help").stdout, re.M)
        yield from (f"{command} {flag}" for flag in re.findall(r" (-[\w-]+)", " ".join(options)))


def fields(name, value):
    """The dotted paths in some JSON. Tables of users' own names count as one value."""
    yield name
    if isinstance(value, list):
        for item in value:
            yield from fields(name, item)
    elif isinstance(value, dict) and not name.endswith((".variant", ".variants", ".kernels")):
        by_kernel = name.endswith((".resources", ".parameters"))
        for key, item in value.items():
            yield from fields(f"{name}.{'*' if by_kernel else key}", item)


def json_fields(project):
    cache = ("--cache-dir", "cache", "--json")
    with open(project / "plain.cu", "a") as source:
        source.write("__device__ void warns() { int unused; }\n")
    printed = [
        run("build", "--dry-run", "--explain", *cache, cwd=project),
        run("build", *cache, cwd=project),
        run("inspect", "--json", cwd=project),
        run("build", "--dry-run", "--arch", "90", *cache, cwd=project),
        run("cache", "stats", *cache, cwd=project),
        run("cache", "clear", *cache, cwd=project),
    ]
    for line in (line for each in printed for line in each.stdout.splitlines()):
        event = json.loads(line)
        yield from fields(event["event"], event)
    yield from fields("index", json.loads((project / "build/kernels/index.json").read_text()))


def entry_points():
    for each in importlib.metadata.distribution("batchjit").entry_points:
        each.load()
        yield f"{each.group} {each.name} = {each.value}"


def surface():
    with tempfile.TemporaryDirectory() as folder:
        project = shutil.copytree(PROJECT, Path(folder, "project"))
        return {
            "json": sorted(set(json_fields(project))),
            "python": sorted(python_names(project)),
            "flags": sorted(flags()),
            "entry points": sorted(entry_points()),
        }


if __name__ == "__main__":
    print(json.dumps(surface(), indent=1))
