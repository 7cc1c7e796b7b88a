"""One build's snapshot of the files that it depends on, present or absent."""

import glob
import os
import time
from collections.abc import Iterable

from batchjit_workers.files import ABSENT, UNREADABLE, clean_text, digest, read_input
from batchjit_workers.protocol import Reads, View

# File systems with coarse clocks can change a file twice within this time and keep one ctime.
_CLOCK_TICK_NS = 2_000_000_000

# How the alias of an installed Python package starts. All other aliases are the toolkit's.
PACKAGE_ALIAS = "<package:"

Stamp = tuple[int, int, int, int] | None


def belongs_to_toolkit(name: str) -> bool:
    """Whether a name is one of NVIDIA's headers or a stand-in, which nobody edits by hand."""
    return name.startswith("<") and not name.startswith(PACKAGE_ALIAS)


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except ValueError:
        return None
    except OSError as error:
        return None if error.errno in ABSENT else (0, 0, 0, 0)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Snapshot:
    """Each file is read and hashed once a build. Times never stand in for contents here."""

    def __init__(self, view: View, out: str = "", states: Reads | None = None) -> None:
        """`out` is the output folder, whose files match no glob. `states` were read earlier."""
        self.view, self.out = view, out
        self.states: Reads = dict(states or {})
        self.globs: dict[str, list[str]] = {}
        self._kept: dict[str, bytes] = {}
        self._binary: set[str] = set()
        self._stamps: dict[str, Stamp] = {}
        self._outputs: dict[str, Stamp] = {}

    def _read(self, name: str) -> tuple[bytes | None, str | None]:
        """A file's contents and its state, as they are now."""
        try:
            data = read_input(self.view.locate(name))
        except OSError:
            return None, UNREADABLE
        if data is None:
            return None, None
        data = data if name in self._binary else clean_text(data)
        return data, digest(data)

    def content(self, name: str, *, binary: bool = False) -> bytes | None:
        if name not in self._kept:
            if binary:
                self._binary.add(name)
            data, state = self._read(name)
            self.states.setdefault(name, state)
            if data is None:
                return None
            self._kept[name] = data
        return self._kept[name]

    def sources(self) -> set[str]:
        return set(self._kept)

    def state(self, name: str) -> str | None:
        if name not in self.states:
            # Of two threads that read it at once, the first decides.
            self.states.setdefault(name, self._read(name)[1])
        return self.states[name]

    def users_names(self) -> list[str]:
        return [name for name in self.states.copy() if not belongs_to_toolkit(name)]

    def differences(self, reads: Reads) -> list[str]:
        """The names that are not now as a compile found them."""
        # Most names are known from an earlier list, and no state is an empty string.
        known = self.states.get
        return [n for n, seen in reads.items() if known(n, "") != seen and self.state(n) != seen]

    def glob(self, pattern: str) -> list[str]:
        if pattern not in self.globs:
            self.globs[pattern] = self._matches(pattern)
        return self.globs[pattern]

    def _matches(self, pattern: str) -> list[str]:
        out = self.out and os.path.realpath(self.out)

        def is_source(name: str) -> bool:
            path = self.view.locate(name)
            named_so = path.endswith((".fatbin", ".inline.cu"))
            ours = named_so and os.path.realpath(os.path.dirname(path)) == out
            return os.path.isfile(path) and not ours

        return sorted(
            filter(is_source, glob.glob(pattern, root_dir=self.view.root, recursive=True))
        )

    def keep_eye_on(self, names: Iterable[str]) -> None:
        """Note the files published in `out`, so that `watch` can restore one that is lost."""
        paths = (f"{self.out}/{name}" for name in names)
        self._outputs = {path: _stamp(path) for path in paths}

    def disturbed_outputs(self) -> set[str]:
        return {path for path, stamp in self._outputs.items() if _stamp(path) != stamp}

    def changed(self) -> set[str]:
        """The user's names, and the glob patterns, that differ now from the snapshot."""
        # Copies, here and in `users_names`: `watch` calls this while the build adds to them.
        globs = self.globs.copy()
        found = {each for each, matches in globs.items() if self._matches(each) != matches}
        for name in self.users_names():
            stamp = _stamp(self.view.locate(name))
            if name in self._stamps and stamp == self._stamps[name]:
                continue
            if (stamp and self._read(name)[1]) != self.states[name]:
                found.add(name)
            elif stamp is None or time.time_ns() - stamp[3] > _CLOCK_TICK_NS:
                self._stamps[name] = stamp
        return found
