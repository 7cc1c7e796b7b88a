"""The one rule for what a build may replace or delete.

Never an input, and in the output folder only what it can show to be its own.
"""

import contextlib
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from batchjit.cache.store import Store
from batchjit.errors import ConfigError
from batchjit.folders import Routes
from batchjit.headers import is_source
from batchjit.options import Options, spelled
from batchjit.output import index
from batchjit.output.index import Index
from batchjit.snapshot import Snapshot
from batchjit.text import shown
from batchjit_workers.files import digest, read_file

# The first line of each emitted file holds this. Later releases must keep recognising it.
MARKER = b" From batchjit. "
# How the names of the files that a build publishes end.
_PUBLISHED = (".fatbin", ".cu", ".py", ".c", ".h", f"/{index.FILE}", f"/{index.SOURCES}")
_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
_DIGESTS = msgspec.msgpack.Decoder(dict[str, str])


class Kind(NamedTuple):
    """How to recognise the file that a flag writes."""

    suffixes: tuple[str, ...]
    start: bytes


# Each option that names a file to write.
NAMED = {
    "compile_commands": Kind(("/compile_commands.json",), rb'(?s)\[\n.*/batchjit/clang",|\[\]\n$'),
    "depfile": Kind((".d", ".dep", ".deps"), rb"[^\n]*: \\\n  /"),
    "junit": Kind((".xml",), rb"<\?xml version='1.0' encoding='utf-8'\?>\n<testsuites name="),
    "report": Kind((".html", ".htm"), rb"(?s)<!doctype html>\n.*<title>batchjit report</title>"),
}


class Ownership:
    """Whose the files in an output folder are."""

    def __init__(self, snapshot: Snapshot, earlier: Index | None, store: Store) -> None:
        self._snapshot, self._store = snapshot, store
        self._folder = os.path.realpath(snapshot.out)
        self._listed = earlier.listed() if earlier else set()
        self._emitted = set(earlier.files) if earlier else set()
        # `earlier_index` has refused another program's index, and an empty one shows nothing.
        self._damaged = not earlier and b'"form' in _start(f"{self._folder}/{index.FILE}")
        self._key = digest(b"published 1\0" + os.fsencode(self._folder))

    def check_room(self, names: list[str], emitted: list[str]) -> None:
        """Refuse what is known to be in the way before anything is compiled."""
        # Sources and headers wait for `claim`, which a build with nothing to do never reaches.
        others = [path for path in _inputs(self._snapshot) if not is_source(path)]
        self._refuse_inputs(self._among(others, [*names, *emitted]))
        for name in emitted:
            if self._is_there(name) and not self._has_marker(name):
                raise self._foreign(name)

    def claim(self, names: list[str], digests: dict[str, str]) -> None:
        """Refuse to write `names` unless each is free or ours, and note the coming `digests`.

        Those are of the files that cannot show whose they are. The note does that once the index
        is gone, as after `make clean`, or if the build is killed before it has written the index.
        """
        if taken := [name for name in names if os.path.lexists(f"{self._folder}/{name}")]:
            self._refuse_inputs(self._among(_inputs(self._snapshot), taken))
        noted = self._store.load("history", self._key, _DIGESTS) or {}
        for name in names:
            if name in digests and name not in self._listed and self._is_there(name):
                data = read_file(f"{self._folder}/{name}")
                is_noted = data is not None and digest(data) == noted.get(name)
                if not is_noted and not (self._damaged and name.endswith(".fatbin")):
                    raise self._foreign(name)
        noted = {name: held for name, held in noted.items() if self._is_there(name)}
        self._store.save("history", self._key, noted | digests)

    def stale(self, built: Index) -> set[str]:
        """The files of the earlier build that this one may delete."""
        names = self._listed - built.listed() - {index.FILE}
        names -= {name for name in names & self._emitted if not self._has_marker(name)}
        return names and names - self._among(_inputs(self._snapshot), names)

    def _among(self, paths: list[str], names: Iterable[str]) -> set[str]:
        """The names in the folder that one of the paths leads to, or through."""
        # Files are replaced by rename, which leaves a hard link's other names as they are.
        places = map(os.path.split, Routes().of_all(paths))
        return {name for folder, name in places if folder == self._folder}.intersection(names)

    def _refuse_inputs(self, clashes: set[str]) -> None:
        if clashes:
            raise ConfigError(
                f"{shown(self._snapshot.out)}/{min(clashes)} is an input of this build, and an"
                " output would replace it; set `out` to a folder of its own, or move that file"
            )

    def _is_there(self, name: str) -> bool:
        # Publishing has its own message for a folder in the way.
        path = f"{self._folder}/{name}"
        return os.path.lexists(path) and not os.path.isdir(path)

    def _has_marker(self, name: str) -> bool:
        return MARKER in _start(f"{self._folder}/{name}").partition(b"\n")[0][:200]

    def _foreign(self, name: str) -> ConfigError:
        return ConfigError(
            f"{shown(self._snapshot.out)}/{name} was not written by batchjit, as far as it can"
            " tell, and would be replaced; set `out` to a folder of its own, or move that file"
        )


def check_named(options: Options, snapshot: Snapshot) -> None:
    """Refuse a flag whose file is an input, another output, or something else of the user's."""
    paths = {flag: path for flag in NAMED if (path := getattr(options, flag))}
    if not paths:
        return
    # These files are written in place, so any name of an input counts.
    taken = {_identity(path): f"the input {shown(path)}" for path in _inputs(snapshot)}
    out = snapshot.out and os.path.realpath(snapshot.out)
    for flag, path in paths.items():
        if path.startswith(_STREAMS) or (os.path.exists(path) and not os.path.isfile(path)):
            continue
        real, said = os.path.realpath(path), f"{spelled(flag)}: {shown(path)}"
        inside = os.path.dirname(real) == out
        if _identity(path) in taken:
            raise ConfigError(f"{said} would replace {taken[_identity(path)]}; name another file")
        if (inside and real.endswith(_PUBLISHED)) or f"{out}/".startswith(f"{real}/"):
            raise ConfigError(f"{said} is a name that the output folder needs; name another file")
        if not _is_replaceable(real, NAMED[flag], inside=inside):
            raise ConfigError(
                f"{said} holds something that this flag did not write; name another file, or"
                " delete that one"
            )
        taken[_identity(path)] = f"the file of {spelled(flag)}"


def _is_replaceable(real: str, kind: Kind, *, inside: bool) -> bool:
    """This cannot rest on the inputs: a build that fails, or is only partial, knows few of them."""
    if not os.path.exists(real) or re.match(kind.start, _start(real)):
        return True
    status = os.stat(real)
    named_so = real.lower().endswith(kind.suffixes) and status.st_nlink == 1 and not inside
    # An empty file is what mktemp makes.
    return named_so or (status.st_size == 0 and not is_source(real))


def _inputs(snapshot: Snapshot) -> list[str]:
    return [snapshot.view.locate(name) for name in snapshot.users_names() if snapshot.states[name]]


def _identity(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _start(path: str) -> bytes:
    # Opening a named pipe would hang.
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read(8192)
    return b""
