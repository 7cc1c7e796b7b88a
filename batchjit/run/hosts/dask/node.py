"""What runs inside a Dask worker: a fork server, and a mirror of the client's files, per build.

These functions run on the Dask worker's event loop. The compilers run in processes of their own,
so a crash in one never takes the Dask worker with it.
"""

import contextlib
import functools
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import distributed
import msgspec

from batchjit.run.hosts import capacity
from batchjit.run.hosts.host import Room
from batchjit.run.hosts.local import LocalHost
from batchjit.run.hosts.server import ForkServer, WorkerDied
from batchjit.toolchain import installation as toolchain
from batchjit_workers.files import digest
from batchjit_workers.protocol import AnyRequest, Compile, Libraries, View

# A build whose client vanished is cleared away after this long without a job.
_LEASE_SECONDS = 600


def _code_on_disk() -> str:
    """A digest of batchjit itself, since two installs from Git can have one version number."""
    folders = [Path(sys.modules[name].__path__[0]) for name in ("batchjit", "batchjit_workers")]
    files = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    return digest(msgspec.msgpack.encode([path.read_bytes() for path in files if path.is_file()]))


CODE = _code_on_disk()


class Greeting(NamedTuple):
    # The digests of batchjit and of the compilers.
    identity: tuple[str | None, str]
    nvrtc: str
    room: Room
    missing: list[str]


class _Build:
    def __init__(
        self, name: str, installation: toolchain.Installation, digests: set[str], worker: Any
    ) -> None:
        self._key, self.headers, self.digests = (name, worker.id), installation.headers, digests
        self.blobs = f"{worker.local_directory}/batchjit/blobs"
        # Not named after the build: after a broken connection, two greetings may overlap.
        self.mirror = f"{worker.local_directory}/batchjit/{os.urandom(8).hex()}"
        memory = min(worker.memory_manager.memory_limit or 1 << 62, capacity.memory())
        self.host = LocalHost(ForkServer(installation.libraries), worker.state.nthreads, memory)
        self.ready = self._closed = False
        self.running = 0
        self._loop = worker.loop
        self._used_at = time.monotonic()
        self._expire()

    def renew(self) -> None:
        self._used_at = time.monotonic()

    def _expire(self) -> None:
        if not self.running and time.monotonic() - self._used_at > _LEASE_SECONDS:
            self.close()
        elif not self._closed:
            self._loop.call_later(_LEASE_SECONDS / 10, self._expire)

    def close(self) -> None:
        if _builds.get(self._key) is self:
            del _builds[self._key]
            if self.ready:
                self._delete_other_blobs()
            self.ready, self._closed = False, True
            self.host.rest()
            self.host.server.close()
            shutil.rmtree(self.mirror, ignore_errors=True)

    def _delete_other_blobs(self) -> None:
        """This build's own stay, since the next one will most likely need them."""
        needed = self.digests.union(*(each.digests for each in _builds.values()))
        with contextlib.suppress(OSError):
            for key in set(os.listdir(self.blobs)) - needed:
                os.unlink(f"{self.blobs}/{key}")


# By the build's name and the Dask worker's id, as one process may hold several workers.
_builds: dict[tuple[str, str], _Build] = {}


@functools.cache
def _fingerprint(libraries: Libraries, signature: str) -> str:
    return toolchain.fingerprint(libraries)


async def greet(name: str, cuda: str, digests: list[str], dask_worker: Any) -> Greeting:
    try:
        installation = toolchain.find(cuda)
    except Exception:
        # Not that minor version: say which one there is.
        installation = toolchain.find(cuda.partition(".")[0])
    libraries = installation.libraries
    await leave(name, dask_worker)
    build = _builds[name, dask_worker.id] = _Build(name, installation, set(digests), dask_worker)
    build.host.server.start()
    identity = await anyio.to_thread.run_sync(
        _fingerprint, libraries, toolchain.signature(libraries)
    )
    missing = [each for each in digests if not os.path.exists(f"{build.blobs}/{each}")]
    version = libraries.builtins.rpartition(".so.")[2]
    # After an upgrade under a running worker, its fork server has other code than it has.
    code = CODE if await anyio.to_thread.run_sync(_code_on_disk) == CODE else None
    return Greeting((code, identity), version, build.host.room, missing)


async def receive(
    name: str,
    contents: dict[str, bytes],
    files: dict[str, tuple[str, str]],
    folders: set[str],
    dask_worker: Any,
) -> None:
    build = _builds[name, dask_worker.id]

    def unpack() -> None:
        os.makedirs(build.blobs, exist_ok=True)
        for folder in {*folders, *map(os.path.dirname, files)}:
            os.makedirs(build.mirror + folder, exist_ok=True)
        for key, data in contents.items():
            with open(f"{build.mirror}/.part", "wb") as file:
                file.write(data)
            os.replace(file.name, f"{build.blobs}/{key}")
        for path, (key, first) in files.items():
            if first == path:
                shutil.copyfile(f"{build.blobs}/{key}", build.mirror + path)
            else:
                os.link(build.mirror + first, build.mirror + path)

    await anyio.to_thread.run_sync(unpack)
    build.ready = True


async def run(
    name: str, message: bytes, source: str, timeout: float | None, spent_pchs: list[str]
) -> tuple[str, bytes | str]:
    """Returns "reply" and its bytes, "died" and how, "timeout", or "unknown" and our address."""
    worker = distributed.get_worker()
    build = _builds.get((name, worker.id))
    if not build or not build.ready:
        return "unknown", worker.address
    for file in spent_pchs:
        build.host.delete_pch(file)
    request = msgspec.msgpack.decode(message, type=AnyRequest)
    if isinstance(request, Compile):
        aliases = {
            alias: build.mirror + folder
            if folder
            else build.headers.get(alias) or build.headers.get("<cuda>", "")
            for alias, folder in request.view.aliases.items()
        }
        with open(f"{build.blobs}/{source}", "rb") as text:
            view = View(request.view.root, aliases, build.mirror)
            request = msgspec.structs.replace(request, text=text.read(), view=view)
    build.running += 1
    try:
        return "reply", msgspec.msgpack.encode(await build.host.run(request, timeout))
    except WorkerDied as death:
        return "died", str(death)
    except TimeoutError:
        return "timeout", ""
    finally:
        build.running -= 1
        build.renew()


async def leave(name: str, dask_worker: Any) -> None:
    if build := _builds.get((name, dask_worker.id)):
        build.close()
