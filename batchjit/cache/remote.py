"""A shared folder or an object store behind the local cache, with the same entries.

Nothing from it is trusted before its checksum is, and nothing that goes wrong with it fails a
build: the first trouble gives one warning, and the build goes on without it.
"""

import contextlib
import functools
import math
import os
import re
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

import anyio
import msgspec
from anyio.streams.memory import MemoryObjectSendStream

from batchjit.cache import codes, store, trouble
from batchjit.cache.results import READS, RESULTS, Results, Tier, with_result
from batchjit.cache.sightings import Sightings, mark
from batchjit.errors import ConfigError
from batchjit.plan.jobs.base import Job, Result
from batchjit.text import GIB
from batchjit_workers.files import digest

try:
    import obstore.exceptions
    import obstore.store
except ImportError:
    raise ConfigError("--remote-cache needs obstore; run: pip install obstore") from None

T = TypeVar("T")

# The wait for an answer to begin, and for look-ups that bring nothing to end.
_ANSWER_SECONDS = 5
_FRUITLESS_SECONDS = 15
# The wait for one entry's bytes, and for the uploads that are left when the jobs are done.
_TRANSFER_SECONDS = 30
_UPLOADERS = 32
_MAX_ENTRY_BYTES = GIB
_DIGEST = re.compile(r"[0-9a-f]{64}")


class _Unavailable(Exception):
    pass


def _open(url: str) -> tuple[Any, str]:
    """The store, and the prefix of its names."""
    if "://" not in url or url.startswith("file://"):
        path = unquote(urlsplit(url).path) if "://" in url else os.path.expanduser(url)
        return obstore.store.LocalStore("/"), os.path.abspath(path).lstrip("/") + "/"
    endpoints = [value for name, value in os.environ.items() if re.match("AWS_ENDPOINT", name)]
    plain = any(each.startswith("http://") for each in (url, *endpoints))
    opened = obstore.store.from_url(
        url,
        client_options={"allow_http": True} if plain else None,
        retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=_ANSWER_SECONDS)},
    )
    return opened, ""


class _Upload(NamedTuple):
    key: str
    result: Result
    fresh: bool


class _CodeUpload(NamedTuple):
    lineage: str
    state: codes.State | None


_Queue = MemoryObjectSendStream[_Upload | _CodeUpload]


class Remote:
    """An opened store. It can outlive a build."""

    def __init__(self, url: str, read_only: bool) -> None:
        self.shown = re.sub(r"(?<=://)[^/]*@|\?.*", "", url)
        try:
            self.store, self.prefix = _open(url)
        except Exception:
            raise ConfigError(
                f"--remote-cache: {self.shown} cannot be opened; give a folder, or a URL like"
                " s3://bucket/prefix, gs://bucket/prefix or az://container/prefix"
            ) from None
        self.read_only = read_only
        self.advice = (
            trouble.s3_advice(os.environ) if isinstance(self.store, obstore.store.S3Store) else ""
        )

    @contextlib.asynccontextmanager
    async def serving(
        self, library: str, results: Results, notice: Callable[[str], None]
    ) -> AsyncIterator[Tier]:
        """Uploads run beside the block, and are awaited after it. Cancelling drops them."""
        send, receive = anyio.create_memory_object_stream[_Upload | _CodeUpload](math.inf)
        sightings = Sightings(results.store, self.prefix or self.shown, library)
        tier = _Tier(self, results, sightings, send, notice)
        if self.read_only and self.prefix and not os.path.isdir(f"/{self.prefix}"):
            tier.give_up("there is no such folder")
        with receive, contextlib.ExitStack() as stack:
            stack.callback(sightings.save)
            async with anyio.create_task_group() as group:
                for _ in range(_UPLOADERS):
                    group.start_soon(tier.upload_all, receive)
                with send:
                    late = stack.enter_context(send.clone())
                    group.start_soon(tier.share_earlier, list(results.known), late)
                    yield tier
                group.cancel_scope.deadline = anyio.current_time() + _TRANSFER_SECONDS
        if group.cancel_scope.cancelled_caught:
            tier.give_up("uploads are too slow")


class _Tier:
    """One build's traffic with the store."""

    def __init__(
        self,
        remote: Remote,
        results: Results,
        sightings: Sightings,
        uploads: _Queue,
        notice: Callable[[str], None],
    ) -> None:
        self._store, self._prefix, self._sightings = remote.store, remote.prefix, sightings
        self._shown, self._results, self._uploads = remote.shown, results, uploads
        self._notice, self._advice = notice, remote.advice
        self._looking_up, self._writing, self._warned = True, not remote.read_only, False
        self._last_hit = time.monotonic()
        self._looking = 0
        self._transfers: dict[tuple[str, str], anyio.Event] = {}

    def give_up(self, cause: str) -> None:
        if not self._warned:
            self._warned = True
            self._notice(f"going on without the remote cache {self._shown}: {cause}")

    async def _request(self, action: Awaitable[T], seconds: float, *, reading: bool) -> T:
        try:
            with anyio.fail_after(seconds):
                return await action
        except (FileNotFoundError, obstore.exceptions.NotFoundError) as error:
            if reading and not re.search("NoSuchBucket|ContainerNotFound", str(error)):
                raise FileNotFoundError from None
            cause = "it does not exist"
        except TimeoutError:
            cause = f"no answer in {seconds} s"
        except Exception as error:
            cause = trouble.cause(error)
        self._writing = False
        self._looking_up = self._looking_up and not reading
        self.give_up((cause if reading else f"cannot write to it: {cause}") + self._advice)
        raise _Unavailable

    async def _get(self, kind: str, key: str) -> bytes | None:
        """None if the store has no sound entry. If that is not known, raises _Unavailable."""
        name = self._prefix + store.entry_name(kind, key)
        try:
            answer = await self._request(self._store.get_async(name), _ANSWER_SECONDS, reading=True)
            if answer.meta["size"] > _MAX_ENTRY_BYTES:
                return None
            data = await self._request(answer.bytes_async(), _TRANSFER_SECONDS, reading=True)
        except FileNotFoundError:
            return None
        payload = store.unseal(kind, key, bytes(data))
        # The blob of a result with no image is empty.
        sound = payload is not None and (kind in ("result", codes.KIND) or digest(payload) == key)
        return payload if sound else None

    async def look_up(self, kind: str, key: str) -> bytes | None:
        # A key from the store becomes part of a local file's name.
        if self._looking_up and _DIGEST.fullmatch(key):
            with contextlib.suppress(_Unavailable):
                return await self._get(kind, key)
        return None

    async def _stored(self, key: str) -> list[Result]:
        """What an upload must keep: the results for other states of the headers."""
        return store.decode(await self._get("result", key), RESULTS) or []

    async def _put(self, kind: str, key: str, payload: bytes) -> None:
        name, data = self._prefix + store.entry_name(kind, key), store.seal(kind, key, payload)
        if not self._writing or len(data) > _MAX_ENTRY_BYTES:
            raise _Unavailable
        # HTTP stores take no upload in parts, and a bucket would keep those of a cancelled one.
        put = self._store.put_async(name, data, use_multipart=False)
        await self._request(put, _TRANSFER_SECONDS, reading=False)

    async def _once(self, verb: str, key: str, action: Callable[[], Awaitable[None]]) -> None:
        """Many jobs share a list of reads. One of them moves it, and the others wait."""
        if done := self._transfers.get((verb, key)):
            await done.wait()
            return
        self._transfers[verb, key] = done = anyio.Event()
        try:
            await action()
        finally:
            done.set()

    async def fetch(self, job: Job) -> bool:
        if job.trivial:
            return False
        if not self._looking:
            self._last_hit = time.monotonic()
        elif self._looking_up and time.monotonic() - self._last_hit > _FRUITLESS_SECONDS:
            self._looking_up = False
            self.give_up("look-ups are too slow")
        self._looking += 1
        try:
            key = job.key(self._results.known)
            for result in store.decode(await self.look_up("result", key), RESULTS) or ():
                if (
                    await self._is_current(result)
                    and self._results.trusts(job, result)
                    and (data := await self.look_up("blob", result.digest)) is not None
                ):
                    adopt = functools.partial(self._results.adopt, job, result, data, keep=True)
                    await anyio.to_thread.run_sync(adopt)
                    self._sightings.add(mark(key, result))
                    self._last_hit = time.monotonic()
                    return True
            return False
        finally:
            self._looking -= 1

    async def _is_current(self, result: Result) -> bool:
        for list_digest in result.reads:

            async def download(list_digest: str = list_digest) -> None:
                reads = store.decode(await self.look_up("reads", list_digest), READS)
                if reads is not None:
                    self._results.add_reads(reads)

            if not _DIGEST.fullmatch(list_digest):
                return False
            if self._results.reads(list_digest) is None:
                await self._once("get", list_digest, download)
            if not self._results.is_current(list_digest):
                return False
        return True

    def share(self, job: Job, *, fresh: bool) -> None:
        if self._writing and not job.trivial:
            key, result = job.key(self._results.known), self._results.known[job]
            if fresh or mark(key, result) not in self._sightings:
                self._uploads.send_nowait(_Upload(key, result, fresh))

    def is_writing(self) -> bool:
        return self._writing

    def share_code(self, lineage: str, state: codes.State | None) -> None:
        if self._writing:
            self._uploads.send_nowait(_CodeUpload(lineage, state))

    async def share_earlier(self, jobs: list[Job], queue: _Queue) -> None:
        """A warm local cache must fill the shared one too, or a shard could leave a gap.

        Of the results seen there before, the one seen longest ago stands for all. If it has
        expired, or the store was emptied, each is checked again.
        """
        known = self._results.known
        with queue, contextlib.suppress(_Unavailable):
            if not self._writing:
                return
            every = (_Upload(job.key(known), known[job], False) for job in jobs if not job.trivial)
            uploads = {mark(each.key, each.result): each for each in every}
            if oldest := self._sightings.oldest(uploads):
                if uploads[oldest].result in await self._stored(uploads[oldest].key):
                    self._sightings.add(oldest)
                else:
                    self._sightings.clear()
            for name, upload in uploads.items():
                if name not in self._sightings:
                    queue.send_nowait(upload)

    async def upload_all(self, uploads: AsyncIterable[_Upload | _CodeUpload]) -> None:
        async for upload in uploads:
            if self._writing:
                with contextlib.suppress(_Unavailable):
                    if isinstance(upload, _Upload):
                        await self._upload(*upload)
                    else:
                        await self._upload_code(*upload)

    async def _upload_code(self, lineage: str, state: codes.State | None) -> None:
        states = []
        if state:
            for key in (state.code, state.image):
                if (blob := self._results.store.get("blob", key)) is not None:
                    await self._once("put", key, functools.partial(self._put, "blob", key, blob))
            others = store.decode(await self._get(codes.KIND, lineage), codes.STATES)
            states = codes.joined([state], others or [])
        await self._put(codes.KIND, lineage, msgspec.msgpack.encode(states))

    async def _upload(self, key: str, result: Result, fresh: bool) -> None:
        # A fresh result was not usable from the store, so whatever of it lies there is damaged.
        if fresh or result not in await self._stored(key):
            spool = self._results.spool
            data = (
                spool.read(result.digest)
                if fresh
                else self._results.store.get("blob", result.digest)
            )
            if data is None:
                return
            for list_digest in result.reads:
                payload = msgspec.msgpack.encode(self._results.reads(list_digest))
                await self._once(
                    "put", list_digest, functools.partial(self._put, "reads", list_digest, payload)
                )
            put = functools.partial(self._put, "blob", result.digest, data)
            await self._once("put", result.digest, put)
            # Last, so that whoever finds the result finds all that it refers to. The others are
            # read only now, as another build may have added one while the blob went up.
            results = with_result(result, await self._stored(key))
            await self._put("result", key, msgspec.msgpack.encode(results))
        self._sightings.add(mark(key, result))
