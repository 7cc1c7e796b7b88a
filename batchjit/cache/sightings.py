"""Which results a remote store was seen to hold, so that the next build need not ask again.

They are noted in the local cache. A wrong note can only delay an upload.
"""

import itertools
from collections.abc import Iterable

import msgspec

from batchjit.cache.store import Store
from batchjit.plan.jobs.base import Result, key_of

_FORMAT = "sightings-1"
_MARKS = msgspec.msgpack.Decoder(list[str])
_MAX_MARKS = 200_000


def mark(key: str, result: Result) -> str:
    return key_of(key, result)[:24]


class Sightings:
    def __init__(self, store: Store, remote: str, library: str) -> None:
        self._store, self._key = store, key_of(_FORMAT, remote, library)
        # In the order in which they were last seen.
        self._marks = dict.fromkeys(store.load("history", self._key, _MARKS) or ())

    def __contains__(self, mark: str) -> bool:
        return mark in self._marks

    def add(self, mark: str) -> None:
        self._marks.pop(mark, None)
        self._marks[mark] = None

    def oldest(self, among: Iterable[str]) -> str | None:
        wanted = set(among)
        return next((each for each in self._marks if each in wanted), None)

    def clear(self) -> None:
        self._marks.clear()

    def save(self) -> None:
        dropped = max(0, len(self._marks) - _MAX_MARKS)
        self._store.save("history", self._key, list(itertools.islice(self._marks, dropped, None)))
