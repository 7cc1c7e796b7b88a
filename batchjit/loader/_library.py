# From batchjit. A build replaces its copies of this file, so do not edit those.
"""The modules of an output folder."""

from __future__ import annotations

import hashlib
import os
import threading
import time
from pathlib import Path
from typing import Any

from ._index import LoadError, entries_of, file_of, identity, read_index, select
from ._module import Fatbin, Module

_STAGED = ".batchjit-staged-*"
_PUBLISH_SECONDS = 5


def load(path: str | os.PathLike[str]) -> Library:
    """Open an output folder, given it or its index.json. Only the index is read."""
    return Library(path)


class Library:
    """The modules of one output folder. Safe to share between threads."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        place = Path(os.path.abspath(path))
        self._path = place if place.is_file() or place.suffix == ".json" else place / "index.json"
        self._lock = threading.Lock()
        self._entries = read_index(self._path)
        self._by_variant: dict[object, Module] = {}
        self._fatbins: dict[tuple[str, str], Fatbin] = {}
        self._by_request: dict[object, Module] = {}

    def modules(self) -> list[str]:
        """The names of the modules that were built."""
        return list(self._entries)

    def variants(self, name: str, /) -> list[dict[str, str]]:
        """The variants of a module that were built. A module without a matrix has one: `{}`."""
        return [dict(entry["variant"]) for entry in entries_of(self._entries, name)]

    def module(self, name: str, /, **variant: object) -> Module:
        """One variant of a module, read and checked on first use. Keys that fit one select it."""
        wanted = {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in variant.items()}
        request = name, *wanted.items()
        with self._lock:
            if request not in self._by_request:
                entry = select(self._entries, name, wanted)
                if identity(entry) not in self._by_variant:
                    self._by_variant[identity(entry)] = self._open(entry)
                self._by_request[request] = self._by_variant[identity(entry)]
            return self._by_request[request]

    def reload(self) -> bool:
        """Read the index again, and say whether anything changed. Modules in hand stay the same."""
        with self._lock:
            earlier, self._entries = self._entries, read_index(self._path)
            now = {identity(entry): entry for each in self._entries.values() for entry in each}
            # A module may come from a build in between, even if the two indexes are equal.
            kept = {key: m for key, m in self._by_variant.items() if now.get(key) == m._entry}
            if earlier == self._entries and len(kept) == len(self._by_variant):
                return False
            self._by_variant, self._by_request = kept, {}
            self._fatbins = {file_of(m._entry): m._fatbin for m in kept.values()}
            return True

    def _open(self, entry: dict[str, Any]) -> Module:
        # A build stages all its files, renames the fatbins, and renames the index last. So a
        # fatbin that differs is newer than our index, or than the one on disk, or else damaged.
        deadline = time.monotonic() + _PUBLISH_SECONDS
        while True:
            path = self._path.parent / entry["file"]
            if file_of(entry) in self._fatbins:
                return Module(path, entry, self._fatbins[file_of(entry)])
            try:
                data = path.read_bytes()
                if hashlib.sha256(data).hexdigest() == entry["sha256"]:
                    self._fatbins[file_of(entry)] = Fatbin(data)
                    continue
                problem = f"does not match its checksum in {self._path.name}"
            except OSError as error:
                problem = f"cannot be read ({error.strerror})"
            publishing = any(path.parent.glob(_STAGED)) and time.monotonic() < deadline
            newest = select(read_index(self._path), entry["name"], entry["variant"])
            if newest == entry:
                if not publishing:
                    raise LoadError(f"{path} {problem}; build or install it again")
                time.sleep(0.01)
            entry = newest
