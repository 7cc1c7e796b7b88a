"""Share the job slots of a `make -j` that runs this build.

make keeps a byte, a token, in a pipe for each free slot. A command has one slot of its own, takes
a token for each further job, and writes the same byte back afterwards.
"""

import contextlib
import os
import re
import stat
from collections.abc import AsyncIterator, Callable

import anyio


def _address() -> str | None:
    words = re.findall(r"(?:\\.|\S)+", os.environ.get("MAKEFLAGS", ""))
    # Variables follow the `--`. Of several addresses, the last is that of the nearest make.
    for word in reversed(words[: words.index("--")] if "--" in words else words):
        name, _, address = word.partition("=")
        if name in ("--jobserver-auth", "--jobserver-fds"):
            return re.sub(r"\\(.)", r"\1", address)
    return None


def _open(address: str) -> int | None:
    """A descriptor of our own, since make's must stay blocking. None if there is no such pipe."""
    try:
        path = address.removeprefix("fifo:")
        if path == address:
            reading, writing = map(int, address.split(","))
            # make closes these for an ordinary recipe, and our own files may have their numbers.
            inherited = os.get_inheritable(reading) and os.get_inheritable(writing)
            if not inherited or not os.path.sameopenfile(reading, writing):
                return None
            path = f"/proc/self/fd/{reading}"
        if not stat.S_ISFIFO(os.stat(path).st_mode):
            return None
        return os.open(path, os.O_RDWR | os.O_NONBLOCK)
    except (OSError, ValueError, OverflowError):
        return None


def is_offered() -> bool:
    address = _address()
    pipe = _open(address) if address else None
    if pipe is not None:
        os.close(pipe)
    return pipe is not None


class Slots:
    """Without a jobserver, there are as many as are asked for."""

    def __init__(self) -> None:
        self._pipe: int | None = None
        self._tokens = bytearray()

    def hold(self, count: int) -> bool:
        """Take or give back slots, to have just this many. False if there are too few for now."""
        if self._pipe is None:
            return True
        wanted = max(0, count - 1)
        if spare := self._tokens[wanted:]:
            os.write(self._pipe, spare)
            del self._tokens[wanted:]
        if len(self._tokens) < wanted:
            with contextlib.suppress(BlockingIOError):
                self._tokens += os.read(self._pipe, wanted - len(self._tokens))
        if len(self._tokens) < wanted:
            self._short.set()
        return len(self._tokens) == wanted

    @contextlib.asynccontextmanager
    async def shared(
        self, on_free: Callable[[], None], on_withheld: Callable[[], None]
    ) -> AsyncIterator[None]:
        """Follow make's jobserver, if any. `on_free` is called when a slot may be had again."""
        address = _address()
        pipe = _open(address) if address else None
        if pipe is None:
            if address:
                on_withheld()
            yield
            return
        self._pipe, self._short = pipe, anyio.Event()
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._listen, pipe, on_free)
                yield
                group.cancel_scope.cancel()
        finally:
            self.hold(0)
            self._pipe = None
            os.close(pipe)

    async def _listen(self, pipe: int, on_free: Callable[[], None]) -> None:
        while True:
            await self._short.wait()
            await anyio.wait_readable(pipe)
            self._short = anyio.Event()
            on_free()
