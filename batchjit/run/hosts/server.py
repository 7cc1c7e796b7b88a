"""The parent's handle on a fork server. It starts the server only when a worker is wanted."""

import contextlib
import fcntl
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import msgspec

import batchjit_workers
from batchjit.errors import BatchjitError, ConfigError
from batchjit.run.hosts import interpreter
from batchjit.text import absolute
from batchjit_workers import framing, protocol
from batchjit_workers.libc import memory_file
from batchjit_workers.protocol import Abilities, Answer, Exit, Libraries, Probe, Reply, Request

_ANSWER = msgspec.msgpack.Decoder(Reply | Exit)

# The compiler allocates in small steps, and each new page is a fault. Huge pages and a heap that
# is not handed back between compiles spare most of them. Older glibcs ignore what they lack.
_MALLOC = (
    "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=4194304"
    ":glibc.malloc.trim_threshold=67108864:glibc.malloc.mmap_threshold=33554432"
)

# How often one who waits for a worker looks whether its server is still sound.
TICK_SECONDS = 0.25
# A request fails when it has lost this many servers.
SERVER_LIVES = 3
# What a question gets beyond --timeout, since the server may still be loading the compilers.
_START_SECONDS = 5


class WorkerDied(BatchjitError):
    """The message says how."""


class ServerLost(WorkerDied):
    """The worker went with its server, which is no fault of its job."""

    def __init__(self, said: str = "") -> None:
        super().__init__("was lost with its fork server" + (f" ({said})" if said else ""))


def take_reply(buffer: bytearray, chunk: bytes) -> Reply | None:
    """Add what arrived on a worker's socket, and return the reply once it is whole."""
    buffer += chunk
    try:
        body = framing.unframe(buffer)
    except EOFError:
        body, chunk = None, b""
    if body is None:
        if not chunk:
            raise ServerLost
        return None
    answer: Reply | Exit = _ANSWER.decode(body)
    if isinstance(answer, Reply):
        return answer
    if answer.code >= 0:
        raise WorkerDied(f"exited with status {answer.code}")
    names = {each.value: each.name for each in signal.Signals}
    raise WorkerDied(f"was killed by {names.get(-answer.code, f'signal {-answer.code}')}")


class ForkServer:
    """A server that has died, was stopped or has lost its scratch folder is replaced."""

    def __init__(self, libraries: Libraries) -> None:
        self._libraries = libraries
        self._process: subprocess.Popen[bytes] | None = None
        self.scratch = ""
        # Goes up whenever a server ends, and takes its workers and PCHs with it.
        self.generation = 0
        self.last_words = ""

    def sound(self, generation: int) -> bool:
        """Whether the server of that generation can still work."""
        if not self._process or generation != self.generation:
            return False
        halted = os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT
        try:
            running = not os.waitid(os.P_PID, self._process.pid, halted)
        except ChildProcessError:  # The program around us has reaped it.
            return False
        return running and os.path.isdir(f"{self.scratch}/empty")

    def start(self) -> None:
        if self.sound(self.generation):
            return
        self.close()
        # Whatever cleaned the scratch folder away may have taken $TMPDIR too.
        os.makedirs(tempfile.gettempdir(), 0o700, exist_ok=True)
        self.scratch = f"{os.path.realpath(tempfile.gettempdir())}/batchjit-{os.urandom(6).hex()}"
        # The server comes first, so that there is always someone to remove the folder.
        self._process = self._spawn()
        try:
            os.mkdir(self.scratch, 0o700)
            os.mkdir(f"{self.scratch}/empty")
        except BaseException:
            self.discard(self.generation)
            raise

    def _spawn(self) -> "subprocess.Popen[bytes]":
        python = interpreter.find()
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # If a standard stream is closed here, the socket may have got its number.
            passed = fcntl.fcntl(theirs, fcntl.F_DUPFD_CLOEXEC, 3)
        environment = os.environ | {"TMPDIR": self.scratch, interpreter.MARK: python}
        tunables = [_MALLOC, *filter(None, [os.environ.get("GLIBC_TUNABLES")])]
        environment["GLIBC_TUNABLES"] = ":".join(tunables)
        # The server must import what this process would, however its path was set up.
        home = os.path.dirname(os.path.dirname(batchjit_workers.__file__))
        # The first entry is only the script's folder, or the current one.
        paths = [*sys.path[not sys.flags.safe_path :], home]
        environment["PYTHONPATH"] = ":".join(filter(None, map(absolute, filter(None, paths))))
        command = [python, "-P", "-m", "batchjit_workers.process.server", str(passed)]
        self._log = memory_file()
        try:
            return subprocess.Popen(
                [*command, *msgspec.structs.astuple(self._libraries)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=[passed],
                cwd="/",
                env=environment,
                # Ctrl-C goes to the parent alone, which then ends the workers in order.
                start_new_session=True,
            )
        finally:
            os.close(passed)

    def fork(self, heap_bytes: int = 0) -> socket.socket:
        """A socket to a new worker. Closing it kills the worker."""
        self.start()
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(ConnectionError):
            message = msgspec.msgpack.encode(protocol.Fork(heap_bytes))
            socket.send_fds(self._control, [message], [theirs.fileno()])
        return ours

    def ask(
        self,
        request: Request,
        timeout: float | None = None,
        check: Callable[[], None] = lambda: None,
    ) -> Reply:
        """Put a question about the toolchain to a new worker. `check` may raise to end the wait."""
        deadline = timeout and time.monotonic() + timeout + _START_SECONDS
        for _ in range(SERVER_LIVES):
            try:
                return self._ask(request, deadline, check)
            except WorkerDied as death:
                self.discard(self.generation)
                cause = self.last_words or f"the worker {death}"
        fix = "`batchjit doctor` shows which are used"
        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            fix = f"if memory ran out, raise `ulimit -v`; {fix}"
        raise ConfigError(f"the compilers did not start: {cause}; {fix}")

    def probe(
        self, timeout: float | None = None, check: Callable[[], None] = lambda: None
    ) -> Abilities:
        reply = self.ask(Probe(), timeout, check)
        if isinstance(reply.outcome, Answer) and reply.outcome.abilities:
            return reply.outcome.abilities
        raise ConfigError(f"the compilers do not work: {reply.diagnostics[0].message}")

    def _ask(self, request: Request, deadline: float | None, check: Callable[[], None]) -> Reply:
        rest, buffer, reply = memoryview(framing.frame(request)), bytearray(), None
        with self.fork() as connection:
            connection.settimeout(TICK_SECONDS)
            while reply is None:
                try:
                    while rest:
                        rest = rest[connection.send(rest) :]
                    reply = take_reply(buffer, connection.recv(1 << 16))
                except ConnectionError:
                    # It may have left an answer before it hung up.
                    rest = rest[:0]
                except TimeoutError:
                    check()
                    if not self.sound(self.generation):
                        raise ServerLost from None
                    if deadline and time.monotonic() > deadline:
                        self.discard(self.generation)
                        raise ConfigError(
                            "the compilers did not answer in time; raise --timeout"
                        ) from None
        return reply

    def discard(self, generation: int) -> None:
        """Kill the server of that generation, unless it is gone. Its workers die with it."""
        if self._process and generation == self.generation:
            self._end(self._process, patience=0)

    def close(self) -> None:
        """Kill every worker, and remove the scratch folder."""
        if self._process:
            self._end(self._process, patience=2 if self.sound(self.generation) else 0)

    def _end(self, process: "subprocess.Popen[bytes]", patience: float) -> None:
        self._process = None
        self.generation += 1
        self._control.close()
        try:
            process.wait(patience)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        said = os.pread(self._log, 1 << 16, 0).decode(errors="replace").strip()
        self.last_words = said.rpartition("\n")[2]
        os.close(self._log)
        shutil.rmtree(self.scratch, ignore_errors=True)
