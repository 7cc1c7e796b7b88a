"""Spare a compile its back end, if its front end makes what it made in an earlier build.

Say a shared header gains a prototype, and a source that includes it takes 30 s to compile:

1. A worker *surveys* it: it runs the front end alone, for 4 s, and gives a fingerprint of the IR.
2. If the last build was a cold one, that took no fingerprint. A worker surveys its text now.
3. If an earlier state has today's fingerprint, a worker *adopts* that code, with today's warnings.

Otherwise the source is compiled, and its code is kept under the fingerprint from step 1. Only a
compile whose back end was measured to take most of its time leaves a state, so no other is
surveyed. Every doubt is settled by compiling.

No text goes to a remote cache, so a cold build that writes to one takes its fingerprints at once.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from batchjit.cache import codes
from batchjit.cache.codes import Codes, CodeTier, State
from batchjit.cache.store import Store, decode
from batchjit.plan.jobs.base import Job
from batchjit.run.hosts.server import WorkerDied
from batchjit.snapshot import Snapshot, belongs_to_toolkit
from batchjit_workers.files import clean_text, digest, read_file
from batchjit_workers.protocol import (
    Adopt,
    Code,
    Compile,
    Fingerprint,
    Keep,
    NvccCompile,
    Origin,
    Reads,
    Reply,
    Survey,
)

# The largest share of a compile that a survey may take, and the least that it must stand to save.
KEEP = Keep(most_share=1 / 3, least_seconds=0.25)

Ask = Callable[[Compile], Awaitable[Reply]]


class Trial(NamedTuple):
    """With no reply, the job must still be compiled."""

    reply: Reply | None = None
    survey: Reply | None = None
    # Spent on the way, beyond what the reply accounts for.
    seconds: float = 0.0


class Reuse:
    def __init__(self, store: Store, remote: CodeTier | None, snapshot: Snapshot) -> None:
        self._codes, self._remote, self._snapshot = Codes(store), remote, snapshot
        self._is_cold = store.is_empty()
        self._states: dict[Job, list[State]] = {}

    async def fetch(self, job: Job) -> None:
        """Learn which states the remote cache has."""
        if self._remote:
            found = await self._remote.look_up(codes.KIND, codes.lineage_of(job))
            self._states[job] = codes.joined(self.states(job), decode(found, codes.STATES) or [])

    def states(self, job: Job) -> list[State]:
        # A key must wait until the compiler is hashed, so none is made in vain.
        if job not in self._states:
            self._states[job] = [] if self._is_cold else self._codes.states(codes.lineage_of(job))
        return self._states[job]

    async def attempt(self, job: Job, request: Compile, ask: Ask) -> Trial:
        """For a job that has states. Raises TimeoutError, as its compile would."""
        seconds, survey = 0.0, None

        async def timed(asked: Compile) -> Reply:
            nonlocal seconds
            reply = await ask(asked)
            seconds += reply.seconds
            return reply

        with contextlib.suppress(WorkerDied):
            survey = await timed(replace(request, reuse=Survey()))
            if not isinstance(today := survey.outcome, Fingerprint) or survey.volatile:
                return Trial(seconds=seconds)
            state = await self._match(job, request, today, timed)
            if state and (code := await self._code(state)):
                reply = await timed(replace(request, reuse=Adopt(survey, code)))
                if reply.image:
                    self._codes.add(codes.lineage_of(job), [state])
                    return Trial(reply, survey, seconds - reply.seconds)
        return Trial(None, survey, seconds)

    async def learn(
        self,
        job: Job,
        request: Compile,
        reply: Reply,
        lists: list[Reads],
        survey: Reply | None,
        ask: Ask,
    ) -> None:
        """From a full compile whose result is kept. `lists` have all that it read."""
        keepsake = reply.keepsake
        if not keepsake:
            if reply.image and self.states(job):
                self._codes.end(codes.lineage_of(job))
                self._share(job, None)
            return
        reads = {name: state for each in lists for name, state in each.items()}
        fingerprint = ""
        if survey and isinstance(found := survey.outcome, Fingerprint):
            is_of_this_text = found.call == keepsake.call and survey.reads.items() <= reads.items()
            fingerprint = _fingerprint(survey, keepsake.code) if is_of_this_text else ""

        def store() -> State | None:
            origin: Origin | None = keepsake.origin
            if not fingerprint and not isinstance(request, NvccCompile):
                origin = self._with_headers(request, keepsake.origin, reads)
            if not origin:
                return None
            whole = replace(keepsake, origin=origin)
            return self._codes.keep(codes.lineage_of(job), whole, fingerprint)

        state = await anyio.to_thread.run_sync(store)
        if state and state.fingerprint:
            self._share(job, state)
        elif state and self._remote and self._remote.is_writing():
            with contextlib.suppress(WorkerDied, TimeoutError):
                await self._fingerprinted(job, request, state, ask)

    async def _match(
        self, job: Job, request: Compile, today: Fingerprint, ask: Ask
    ) -> State | None:
        states = self.states(job)
        if known := [each for each in states if each.fingerprint == today.digest]:
            return known[0]
        likely = (each for each in states if each.likeness == today.likeness)
        state = next((each for each in likely if not each.fingerprint), None)
        state = state and await self._fingerprinted(job, request, state, ask)
        return state if state and state.fingerprint == today.digest else None

    async def _fingerprinted(
        self, job: Job, request: Compile, state: State, ask: Ask
    ) -> State | None:
        """Survey the text that a state has kept, and store and share what that gives."""
        origin = codes.origin_in(await anyio.to_thread.run_sync(self._codes.blob, state.origin))
        code = codes.code_in(await self._blob(state.code))
        # NVRTC gets the earlier texts, but finds them through today's links.
        if not origin or not code or origin.same_files != self._same_files(request, origin.reads):
            return None
        earlier = await ask(replace(request, reuse=Survey(origin)))
        state = replace(state, fingerprint=_fingerprint(earlier, code))
        self._codes.add(codes.lineage_of(job), [state])
        self._share(job, state)
        return state

    async def _code(self, state: State) -> Code | None:
        code = codes.code_in(await self._blob(state.code))
        image = await self._blob(state.image)
        return replace(code, data=image) if code and image else None

    async def _blob(self, key: str) -> bytes | None:
        blob = await anyio.to_thread.run_sync(self._codes.blob, key)
        if blob is None and self._remote and (blob := await self._remote.look_up("blob", key)):
            await anyio.to_thread.run_sync(self._codes.put, blob)
        return blob

    def _share(self, job: Job, state: State | None) -> None:
        if self._remote:
            self._remote.share_code(codes.lineage_of(job), state)

    def _with_headers(self, request: Compile, origin: Origin, reads: Reads) -> Origin | None:
        """None if one has changed since."""
        names = [name for name, state in reads.items() if state and not belongs_to_toolkit(name)]
        texts = {n: clean_text(read_file(self._snapshot.view.locate(n)) or b"") for n in names}
        is_steady = all(digest(text) == reads[name] for name, text in texts.items())
        same = self._same_files(request, reads)
        return replace(origin, reads=reads, headers=texts, same_files=same) if is_steady else None

    def _same_files(self, request: Compile, reads: Reads) -> tuple[tuple[str, ...], ...]:
        by_file: dict[tuple[int, int], list[str]] = {}
        for name in sorted({request.name, *filter(reads.get, reads)}):
            with contextlib.suppress(OSError):
                status = os.stat(self._snapshot.view.locate(name))
                by_file.setdefault((status.st_dev, status.st_ino), []).append(name)
        return tuple(tuple(names) for names in by_file.values() if names[1:])


def _fingerprint(survey: Reply, code: Code) -> str:
    """Of the text that this code was made from, if the code can stand for a compile of it.

    It cannot if the optimizer had something to say, since that would be at the lines of that day.
    """
    said_by_the_front_end = Counter(each.gist for each in survey.diagnostics)
    if (
        isinstance(survey.outcome, Fingerprint)
        and Counter(code.other_messages) <= said_by_the_front_end
    ):
        return survey.outcome.digest
    return codes.NO_FINGERPRINT
