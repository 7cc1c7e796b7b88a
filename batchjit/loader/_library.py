# From batchjit. A build replaces its copies of this file, so do not edit those.
"""The modules of an output folder."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._fatbin import Fatbin
from ._index import LoadError, as_texts, file_of, identity, read_index
from ._module import Fallback, Module
from ._record import record
from ._variants import Index, complete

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
        self._index = Index(read_index(self._path))
        self._start(Fallback())

    def _start(self, fallback: Fallback) -> None:
        self._fallback = fallback
        self._locks: dict[int, threading.Lock] = {}
        self._by_variant: dict[object, Module] = {}
        self._fatbins: dict[tuple[str, str], Fatbin] = {}
        self._by_request: dict[object, Module] = {}

    def _lock(self) -> threading.Lock:
        """One for each process: a fork may inherit a lock that no thread of its own will free."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def modules(self) -> list[str]:
        """The names of the modules that were built."""
        return list(self._index.entries)

    def variants(self, name: str, /) -> list[dict[str, str]]:
        """The variants of a module that were built. A module without a matrix has one: `{}`."""
        return [dict(entry["variant"]) for entry in self._index.of(name).entries]

    def module(self, name: str, /, **variant: object) -> Module:
        """One variant of a module, read and checked on first use. Keys that fit one select it."""
        wanted = as_texts(variant)
        request, known = (name, *wanted.items()), self._by_request
        return known.get(request) or known.setdefault(request, self._module(name, wanted))

    def reload(self) -> bool:
        """Read the index again, and say whether anything changed. Modules in hand stay the same."""
        with self._lock():
            earlier, entries = self._index.entries, read_index(self._path)
            self._index = Index(entries)
            now = {identity(entry): entry for each in entries.values() for entry in each}
            # A module may come from a build in between, even if the two indexes are equal.
            dropped = self._keep(lambda entry: self._is_current(entry, now.get(identity(entry))))
            if dropped or earlier != entries:
                self._by_request = {}
                return True
            return False

    def _is_current(self, entry: dict[str, Any], in_index: dict[str, Any] | None) -> bool:
        return entry == in_index

    def _keep(self, picks: Callable[[dict[str, Any]], bool]) -> bool:
        """Forget the modules whose entries are not picked, and say whether there were any."""
        held = self._by_variant.copy()
        kept = {key: module for key, module in held.items() if picks(module._entry)}
        if len(kept) < len(held):
            self._by_variant, self._by_request = kept, {}
            self._fatbins = {file_of(module._entry): module._fatbin for module in kept.values()}
        return len(kept) < len(held)

    def _module(self, name: str, wanted: dict[str, str]) -> Module:
        built = self._index.of(name)
        if module := self._built(name, wanted):
            return module
        with contextlib.suppress(LookupError):
            record(built.entries[0]["library"], name, complete(name, built, wanted))
        raise built.refusal(wanted)

    def _built(self, name: str, wanted: dict[str, str]) -> Module | None:
        with self._lock():
            built = self._index.of(name)
            entry = built.find(wanted)
            if not entry:
                try:
                    whole = complete(name, built, wanted)
                except LookupError:
                    return None
                entry = built.find(whole)
            if not entry:
                return None
            if identity(entry) not in self._by_variant:
                self._by_variant[identity(entry)] = self._open(entry)
            return self._by_variant[identity(entry)]

    def _open(self, entry: dict[str, Any]) -> Module:
        # A build stages all its files, renames the fatbins, and renames the index last. So a
        # fatbin that differs is newer than our index, or than the one on disk, or else damaged.
        deadline = time.monotonic() + _PUBLISH_SECONDS
        while True:
            path = self._path.parent / entry["file"]
            if file_of(entry) in self._fatbins:
                return Module(entry, self._fatbins[file_of(entry)], self._fallback)
            try:
                data = path.read_bytes()
                if hashlib.sha256(data).hexdigest() == entry["sha256"]:
                    self._fatbins[file_of(entry)] = Fatbin(data, path)
                    continue
                problem = f"does not match its checksum in {self._path.name}"
            except OSError as error:
                problem = f"cannot be read ({error.strerror})"
            publishing = any(path.parent.glob(_STAGED)) and time.monotonic() < deadline
            built = Index(read_index(self._path)).of(entry["name"])
            newest = built.find(entry["variant"])
            if not newest:
                raise built.refusal(entry["variant"])
            if newest == entry:
                if not publishing:
                    raise LoadError(f"{path} {problem}; build or install it again")
                time.sleep(0.01)
            entry = newest
