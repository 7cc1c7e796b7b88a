"""What runs inside a Dask worker: a fork server, and a mirror of the client's files, per build.

These functions run on the Dask worker's event loop. The compilers run in processes of their own,
so a crash in one never takes the Dask worker with it.
"""

import functools
import os
import shutil
import time
from typing import Any, NamedTuple

import anyio
import distributed
import msgspec

from batchjit.plan.jobs.base import KEY_VERSION
from batchjit.run.hosts import capacity
from batchjit.run.hosts.host import Room
from batchjit.run.hosts.local import LocalHost
from batchjit.run.hosts.server import ForkServer, WorkerDied
from batchjit.toolchain import installation as toolchain
from batchjit_workers.protocol import AnyRequest, Compile, Libraries, View

# A build whose client vanished is cleared away after this long without a job.
_LEASE_SECONDS = 600


class Greeting(NamedTuple):
    identity: tuple[int, str]
    nvrtc: str
    room: Room
    missing: list[str]


class _Build:
    def __init__(self, name: str, installation: toolchain.Installation, worker: Any) -> None:
        self.name, self.headers = name, installation.headers
        self.blobs = f"{worker.local_directory}/batchjit"
        self.mirror = f"{self.blobs}/{name}"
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
        if _builds.get(self.name) is self:
            del _builds[self.name]
            self.ready, self._closed = False, True
            self.host.rest()
            self.host.server.close()
            shutil.rmtree(self.mirror, ignore_errors=True)


_builds: dict[str, _Build] = {}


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
    await leave(name)
    build = _builds[name] = _Build(name, installation, dask_worker)
    build.host.server.start()
    identity = await anyio.to_thread.run_sync(
        _fingerprint, libraries, toolchain.signature(libraries)
    )
    missing = [each for each in digests if not os.path.exists(f"{build.blobs}/{each}")]
    version = libraries.builtins.rpartition(".so.")[2]
    return Greeting((KEY_VERSION, identity), version, build.host.room, missing)


async def receive(
    name: str, contents: dict[str, bytes], files: dict[str, tuple[str, str]], folders: set[str]
) -> None:
    build = _builds[name]

    def unpack() -> None:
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
    build = _builds.get(name)
    if not build or not build.ready:
        return "unknown", distributed.get_worker().address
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


async def leave(name: str) -> None:
    if build := _builds.get(name):
        build.close()
