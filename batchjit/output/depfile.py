"""The depfile: what an index was made from, in Makefile syntax, which ninja and CMake read."""

import contextlib
import os
import re

from batchjit import folders
from batchjit.cache.results import Results
from batchjit.output import index
from batchjit.output.folder import write_file
from batchjit.snapshot import Snapshot, belongs_to_toolkit
from batchjit_workers.files import read_file


def write(
    path: str, target: str | None, snapshot: Snapshot, results: Results, others: list[str]
) -> None:
    """`others` are the inputs that no job reads: the manifest and the compilers."""
    index_path = f"{snapshot.out}/{index.FILE}"
    inputs = _inputs(snapshot, results, others)
    lines = [" \\\n  ".join([f"{target or _escaped(index_path)}:", *map(_escaped, inputs)])]
    # Empty rules keep make going when one of them is deleted.
    lines += [f"{_escaped(each)}:" for each in inputs]
    text = os.fsencode("\n".join(lines) + "\n")
    if read_file(path) != text:
        write_file(path, text)

    with contextlib.suppress(OSError):
        # make would otherwise run the build for ever after an edit that changes no output.
        newest = max(os.stat(each).st_mtime_ns for each in [*inputs, path])
        if newest > os.stat(index_path).st_mtime_ns:
            os.utime(index_path)
    # An edit that came too late for this build must not look older than its output.
    if snapshot.changed():
        os.utime(index_path, (1, 1))


def _inputs(snapshot: Snapshot, results: Results, others: list[str]) -> list[str]:
    """Real paths only, since ninja and CMake take `link/..` for the folder that holds the link."""
    lists = {each for result in results.known.values() for each in result.reads}
    names = snapshot.sources().union(*(results.reads(each) or () for each in lists))
    # A file that appears, or a link that is pointed elsewhere, shows as a change to its folder.
    absent = [
        name for name in names if not snapshot.states.get(name) and not belongs_to_toolkit(name)
    ]
    found, routes = folders.that_show_changes(snapshot, absent), folders.Routes()
    for path in [*others, *(snapshot.view.locate(n) for n in names if snapshot.states.get(n))]:
        *links, real = routes.of(path)
        found.update([real], map(os.path.dirname, links))
    return sorted(found)


def _escaped(name: str) -> str:
    return re.sub(r"([ #:])", r"\\\1", name).replace("$", "$$")
