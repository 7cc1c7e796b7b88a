"""The depfile: what an index was made from, in Makefile syntax, which ninja and CMake read."""

import contextlib
import os
import re

from batchjit.cache.results import Results
from batchjit.output import index
from batchjit.output.folder import write_file
from batchjit.snapshot import Snapshot, is_toolkits


def write(path: str, snapshot: Snapshot, results: Results, others: list[str]) -> None:
    """`others` are the inputs that no job reads: the manifest and the compilers."""
    lists = {each for result in results.known.values() for each in result.reads}
    names = snapshot.sources().union(*(results.reads(each) or () for each in lists))

    def escaped(name: str) -> str:
        return re.sub(r"([ #:])", r"\\\1", name).replace("$", "$$")

    present = {os.path.normpath(snapshot.view.locate(n)) for n in names if snapshot.states.get(n)}
    # A file that appears shows as a change to its folder.
    absent = [name for name in names if not snapshot.states.get(name) and not is_toolkits(name)]
    listed = sorted(
        {*present, *others, *(snapshot.folders(absent) - {os.path.realpath(snapshot.out)})}
    )
    target = f"{snapshot.out}/{index.FILE}"
    lines = [" \\\n  ".join([f"{escaped(target)}:", *map(escaped, listed)])]
    # Empty rules keep make going when one of them is deleted.
    lines += [f"{escaped(each)}:" for each in listed]
    write_file(path, os.fsencode("\n".join(lines) + "\n"))
    # make would otherwise run the build for ever after an edit that changes no output.
    with contextlib.suppress(OSError):
        if max(os.stat(each).st_mtime_ns for each in listed) > os.stat(target).st_mtime_ns:
            os.utime(target)
