"""Run the host compiler's preprocessor with tracer.cpp loaded, and read what that recorded.

`-MD` would list neither the paths that were tried in vain nor the bytes that were read.
"""

import itertools
import os
import re
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from batchjit_workers.diagnostics.faults import Ending
from batchjit_workers.files import ABSENT, UNREADABLE, clean_text, digest, read_file
from batchjit_workers.nvcc import programs, tracer
from batchjit_workers.protocol import NvccCompile, Reads, View

_RECORD = struct.Struct("lll")
# As in tracer.cpp.
_FOLDER = -1
_PLACE = re.compile(r"^(\S.*?):(\d+)(?::\d+)?: (?:fatal )?(error|warning|note): ", re.MULTILINE)
_NOISE = re.compile(
    r"^(?:(?:In file included| +) from .*|compilation terminated\.|cc1plus: \w+ warnings .*)\n",
    re.MULTILINE,
)


class Preprocessed(NamedTuple):
    ended: programs.Ended
    texts: dict[str, bytes | None]
    reads: Reads
    # Whether a file was read twice, and had changed in between.
    unsteady: bool


def run(
    request: NvccCompile, text: bytes, command: list[str], folder: str, variables: Mapping[str, str]
) -> Preprocessed:
    """`command` names the source as `source_name` does. `folder` is empty."""
    with open(f"{folder}/source", "wb") as file:
        file.write(text)
    for alias, place in request.view.aliases.items():
        os.symlink(place, f"{folder}/{alias}")
    tracing = {
        "LD_PRELOAD": tracer.path(request.nvcc.host),
        "BATCHJIT_TRACE": folder,
        "BATCHJIT_SOURCE": source_name(request),
        "BATCHJIT_WORKER": str(os.getpid()),
    }
    ending, log, peak = programs.run(command, request.view.root, {**variables, **tracing})

    texts: dict[str, bytes | None] = {}
    unreadable, searched, unsteady = set(), [], False
    for name, error, data in _records(read_file(f"{folder}/log") or b""):
        if error == _FOLDER:
            searched.append(name)
            continue
        seen = None if error else clean_text(data)
        unsteady |= texts.setdefault(name, seen) != seen
        if error and error not in ABSENT:
            unreadable.add(name)
            ending = Ending.BROKE
            # GCC says the same, with no fix.
            log = re.sub(rf"(?m)^.*: {os.strerror(error)}\n(?: .*\n)*", "", log)
            log += (
                f"error: the header {name} cannot be read ({os.strerror(error)}); check the"
                " permissions and links along that path\n"
            )
    for dropped, kept in _repeated_folders(request.view, searched):
        # GCC searches a folder only once, but a link may lead elsewhere tomorrow.
        inside = {name: text for name, text in texts.items() if name.startswith(kept)}
        texts = {dropped + name[len(kept) :]: text for name, text in inside.items()} | texts
    if texts.pop("", None) is None and ending is Ending.DONE:
        ending = Ending.BROKE
        log += (
            f"error: cannot see which headers {request.nvcc.host} reads; give -ccbin a GCC that is"
            " linked dynamically\n"
        )
    reads: Reads = {name: data if data is None else digest(data) for name, data in texts.items()}
    reads |= dict.fromkeys(unreadable, UNREADABLE)
    return Preprocessed(programs.Ended(ending, log, peak), texts, reads, unsteady)


def reworded(log: str) -> str:
    """In the form of the other compilers' messages."""
    return _PLACE.sub(r"\1(\2): \3: ", _NOISE.sub("", log))


def source_name(request: NvccCompile) -> str:
    # GCC would take `@name` for a file of options.
    return f"./{request.name}" if request.name.startswith("@") else request.name


def _repeated_folders(view: View, folders: list[str]) -> Iterator[tuple[str, str]]:
    """Each pair of names for one include folder."""
    places = {f"{each.rstrip('/')}/": os.path.realpath(view.locate(each)) for each in folders}
    return ((a, b) for a, b in itertools.permutations(places, 2) if places[a] == places[b])


def _records(log: bytes) -> Iterator[tuple[str, int, bytes]]:
    offset = 0
    while offset + _RECORD.size <= len(log):
        error, name_bytes, text_bytes = _RECORD.unpack_from(log, offset)
        name = offset + _RECORD.size
        offset = name + name_bytes + text_bytes
        yield os.fsdecode(log[name : name + name_bytes]), error, log[name + name_bytes : offset]
