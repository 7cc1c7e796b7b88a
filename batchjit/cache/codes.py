"""The code that earlier compiles generated, by the fingerprint of what their front ends made.

A compile's *lineage* is all that decides it, but for the text of its source and its headers. Under
that lie its last few states. A cold build takes no fingerprint, so such a state has the text from
which it can be taken later.
"""

import zlib
from typing import Protocol

import msgspec
from msgspec.structs import replace

from batchjit.cache.store import Store, decode
from batchjit.plan.jobs.base import Job, key_of
from batchjit_workers.files import digest
from batchjit_workers.protocol import Code, Keepsake, Origin

KIND = "codes"
# Raise this whenever a fingerprint is taken in another way, or a state is stored in one.
_FORMAT = 1
_MAX_STATES = 16
# In place of the fingerprint of a state that has none to give.
NO_FINGERPRINT = "none"


class State(msgspec.Struct, frozen=True, omit_defaults=True):
    # The digests of blobs: a `Code` without its image, that image, and a compressed `Origin`.
    code: str
    image: str
    origin: str = ""
    # Empty until it has been taken.
    fingerprint: str = ""
    likeness: str = ""


STATES = msgspec.msgpack.Decoder(list[State])
_CODE = msgspec.msgpack.Decoder(Code)
_ORIGIN = msgspec.msgpack.Decoder(Origin)


class CodeTier(Protocol):
    """A slower cache behind the local one."""

    async def look_up(self, kind: str, key: str) -> bytes | None: ...

    def is_writing(self) -> bool: ...

    def share_code(self, lineage: str, state: State | None) -> None:
        """Pass on a local state, but not its origin, in the background. None ends the lineage."""


def lineage_of(job: Job) -> str:
    assert job.recipe
    return key_of(KIND, _FORMAT, replace(job.recipe, compiler=job.identity(), source_digest=""))


def joined(states: list[State], others: list[State]) -> list[State]:
    """Each state once, in this order, with its fingerprint if either list has it."""
    found: dict[str, State] = {}
    for state in [*states, *others]:
        name = state.origin or state.fingerprint
        if name not in found or not found[name].fingerprint:
            found[name] = state
    return list(found.values())[:_MAX_STATES]


class Codes:
    def __init__(self, store: Store) -> None:
        self._store = store

    def states(self, lineage: str) -> list[State]:
        """The latest first."""
        return self._store.load(KIND, lineage, STATES) or []

    def add(self, lineage: str, states: list[State]) -> None:
        self._store.save(KIND, lineage, joined(states, self.states(lineage)))

    def end(self, lineage: str) -> None:
        self._store.save(KIND, lineage, [])

    def keep(self, lineage: str, keepsake: Keepsake, fingerprint: str) -> State:
        """Without a fingerprint, its origin is stored too."""
        code = self.put(msgspec.msgpack.encode(replace(keepsake.code, data=b"")))
        origin = "" if fingerprint else self.put(_packed(keepsake.origin))
        # Mostly this is the blob of the job's result too.
        state = State(code, self.put(keepsake.code.data), origin, fingerprint, keepsake.likeness)
        self.add(lineage, [state])
        return state

    def put(self, blob: bytes) -> str:
        self._store.put("blob", key := digest(blob), blob)
        return key

    def blob(self, key: str) -> bytes | None:
        return self._store.get("blob", key)


def _packed(origin: Origin) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(origin), 1)


def origin_in(blob: bytes | None) -> Origin | None:
    try:
        return decode(blob and zlib.decompress(blob), _ORIGIN)
    except zlib.error:
        return None


def code_in(blob: bytes | None) -> Code | None:
    return decode(blob, _CODE)
