"""The results of one build's jobs, and the one place that decides whether a stored one is stale.

A job's key covers all that is known before it runs. Under the key lie a few results, each with
the lists of names that its compile asked for. One is valid if every name is still as it was then.
"""

import io
import os
import tempfile
import threading
from collections.abc import Iterable
from typing import IO, NamedTuple, Protocol

import msgspec

from batchjit.cache import old_results
from batchjit.cache.codes import CodeTier
from batchjit.cache.store import Store
from batchjit.plan.jobs import imageless
from batchjit.plan.jobs.base import RULES, Job, Result
from batchjit.snapshot import Snapshot
from batchjit.text import MIB
from batchjit_workers.files import digest
from batchjit_workers.protocol import Contents, Diagnostic, Reads

RESULTS = msgspec.msgpack.Decoder(list[Result])
READS = msgspec.msgpack.Decoder(Reads)

# How many states of its headers a job remembers, for reverts and for switching branches.
MAX_RESULTS = 16
_BYTES_IN_MEMORY = 64 * MIB


class Made(NamedTuple):
    """What a job gave. A group that was declined and a variant that was rejected have no data."""

    data: bytes = b""
    contents: Contents = Contents()
    diagnostics: tuple[Diagnostic, ...] = ()


class Tier(CodeTier, Protocol):
    """A slower cache behind the local one."""

    async def fetch(self, job: Job) -> bool:
        """Bring a job's result into the local cache and make it known, if there is a valid one."""

    def share(self, job: Job, *, fresh: bool) -> None:
        """Pass on a known result, in the background. A fresh one was just built."""


class Spool:
    """The images in play, out of reach of eviction and, past a size, out of memory."""

    def __init__(self) -> None:
        self._file: IO[bytes] = io.BytesIO()
        self._places: dict[str, tuple[int, int]] = {}
        # Results are added in one thread while requests are made in another.
        self._lock = threading.Lock()

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def add(self, key: str, data: bytes) -> None:
        with self._lock:
            if key in self._places:
                return
            end = self._file.seek(0, os.SEEK_END)
            if isinstance(self._file, io.BytesIO) and end + len(data) > _BYTES_IN_MEMORY:
                held, self._file = self._file, tempfile.TemporaryFile()  # noqa: SIM115
                self._file.write(held.getbuffer())
            self._file.write(data)
            self._places[key] = end, len(data)

    def read(self, key: str) -> bytes:
        start, size = self._places[key]
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)

    def close(self) -> None:
        self._file.close()


class Results:
    def __init__(self, store: Store, snapshot: Snapshot) -> None:
        self.store = store
        self.known: dict[Job, Result] = {}
        self.spool = Spool()
        self._snapshot = snapshot
        self._lists: dict[str, Reads | None] = {}
        self._valid: dict[str, bool] = {}

    def reads(self, list_digest: str) -> Reads | None:
        if self._lists.get(list_digest) is None:
            self._lists[list_digest] = self.store.load("reads", list_digest, READS)
        return self._lists[list_digest]

    def add_reads(self, reads: Reads) -> str:
        payload = msgspec.msgpack.encode(reads)
        list_digest = digest(payload)
        if self.reads(list_digest) is None:
            self._lists[list_digest] = reads
            self.store.put("reads", list_digest, payload)
        return list_digest

    def is_current(self, list_digest: str) -> bool:
        if list_digest not in self._valid:
            reads = self.reads(list_digest)
            if reads is None:
                return False
            self._valid[list_digest] = not self._snapshot.differences(reads)
        return self._valid[list_digest]

    def trusts(self, job: Job, result: Result) -> bool:
        """Whether a current result is right, even if an earlier release made it."""
        lists = (self.reads(each) or {} for each in result.reads)
        return old_results.is_right(job, result, lists, self._snapshot)

    def find(self, job: Job) -> Result | None:
        """Look a job up, once all that it needs is known."""
        key = job.key(self.known)
        stored = self.store.load("result", key, RESULTS) or ()
        for result in stored:
            if all(map(self.is_current, result.reads)) and self.trusts(job, result):
                # The image of a key's only result was last marked together with the key.
                if len(stored) > 1 or key in self.store.newly_marked:
                    self.store.touch("blob", result.digest)
                self.known[job] = result
                return result
        return None

    def hold(self, job: Job) -> bool:
        """Bring a known result's bytes into the spool. If they are lost, so is the result."""
        key = self.known[job].digest
        if key not in self.spool:
            data = self.store.get("blob", key)
            if data is None:
                del self.known[job]
                return False
            self.spool.add(key, data)
        return True

    def data(self, job: Job) -> bytes:
        return self.spool.read(self.known[job].digest)

    def record(self, job: Job, made: Made, lists: Iterable[Reads], *, keep: bool) -> None:
        """Take what a job made, with the lists of what was read to make it."""
        data, reads = made.data, tuple(map(self.add_reads, lists))
        result = Result(digest(data), len(data), made.contents, made.diagnostics, reads, RULES)
        self.adopt(job, result, data, keep=keep)

    def adopt(self, job: Job, result: Result, data: bytes, *, keep: bool) -> None:
        if keep:
            key = job.key(self.known)
            self.store.put("blob", result.digest, data)
            self.store.save(
                "result", key, with_result(result, self.store.load("result", key, RESULTS))
            )
        self.spool.add(result.digest, data)
        self.known[job] = result

    def resolve(self, jobs: list[Job], wanted: dict[Job, str | None]) -> list[Job]:
        """Look all jobs up, and return those that must run.

        `wanted` has the final jobs, each with the digest of the copy that is already in place.
        Bytes are read only where they will be used, so a build with nothing to do reads none.
        """
        known, is_known = self.known, self.known.__contains__
        # A key must wait until the compiler is hashed, so none is made in vain.
        may_have_any = not self.store.is_empty()
        for job in jobs:
            if job in known or not all(map(is_known, job.needs)):
                continue
            if imageless.has_no_image(job, known):
                self.record(job, Made(), [], keep=False)
            elif may_have_any:
                self.find(job)
        while True:
            for job in jobs:
                if job.needs and job in known and not all(map(is_known, job.needs)):
                    del known[job]
            pending = [job for job in jobs if job not in known]
            used = [each for job in pending for each in job.needs if each in known]
            used += [
                job
                for job, present in wanted.items()
                if job in known and known[job].digest != present
            ]
            if all([self.hold(job) for job in dict.fromkeys(used)]):  # noqa: C419 - try them all
                return pending


def with_result(result: Result, others: list[Result] | None) -> list[Result]:
    return [result, *(each for each in others or () if each.reads != result.reads)][:MAX_RESULTS]
