"""The parent's handle on a fork server. It starts the server only when a worker is wanted."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile

import msgspec

import batchjit_workers
from batchjit.errors import BatchjitError, ConfigError
from batchjit_workers import protocol
from batchjit_workers.files import memory_file
from batchjit_workers.protocol import Exit, Libraries, Reply, Request

_ANSWER = msgspec.msgpack.Decoder(Reply | Exit)

# The compiler allocates in small steps, and each new page is a fault. Huge pages and a heap that
# is not handed back between compiles spare most of them. Older glibcs ignore what they lack.
_MALLOC = (
    "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=4194304"
    ":glibc.malloc.trim_threshold=67108864:glibc.malloc.mmap_threshold=33554432"
)


class WorkerDied(BatchjitError):
    """The message says how."""


def take_reply(buffer: bytearray, chunk: bytes) -> Reply | None:
    """Add what arrived on a worker's socket, and return the reply once it is whole."""
    buffer += chunk
    try:
        body = protocol.unframe(buffer)
    except EOFError:
        body, chunk = None, b""
    if body is None:
        if not chunk:
            raise WorkerDied("was lost, with its fork server")
        return None
    answer: Reply | Exit = _ANSWER.decode(body)
    if isinstance(answer, Reply):
        return answer
    if answer.code >= 0:
        raise WorkerDied(f"exited with status {answer.code}")
    names = {each.value: each.name for each in signal.Signals}
    raise WorkerDied(f"was killed by {names.get(-answer.code, f'signal {-answer.code}')}")


class ForkServer:
    def __init__(self, libraries: Libraries) -> None:
        self._libraries = libraries
        self._process: subprocess.Popen[bytes] | None = None
        self.scratch = ""

    def start(self) -> None:
        if self._process and self._process.poll() is None:
            return
        self.close()
        self.scratch = os.path.realpath(tempfile.mkdtemp(prefix="batchjit-"))
        os.mkdir(f"{self.scratch}/empty")
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        environment = os.environ | {"TMPDIR": self.scratch}
        tunables = [_MALLOC, *filter(None, [os.environ.get("GLIBC_TUNABLES")])]
        environment["GLIBC_TUNABLES"] = ":".join(tunables)
        # The server must import what this process would, however its path was set up.
        home = os.path.dirname(os.path.dirname(batchjit_workers.__file__))
        # The first entry is only the script's folder, or the current one.
        paths = [*sys.path[not sys.flags.safe_path :], home]
        environment["PYTHONPATH"] = ":".join(os.path.abspath(each) for each in paths if each)
        command = [sys.executable, "-P", "-m", "batchjit_workers.server", str(theirs.fileno())]
        self._log = memory_file()
        with theirs:
            self._process = subprocess.Popen(
                [*command, *msgspec.structs.astuple(self._libraries)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                cwd=self.scratch,
                env=environment,
                # Ctrl-C goes to the parent alone, which then ends the workers in order.
                start_new_session=True,
            )

    def fork(self, heap_bytes: int = 0) -> socket.socket:
        """A socket to a new worker. Closing it kills the worker."""
        self.start()
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(ConnectionError):
            message = msgspec.msgpack.encode(protocol.Fork(heap_bytes))
            socket.send_fds(self._control, [message], [theirs.fileno()])
        return ours

    def ask(self, request: Request) -> Reply:
        """Put a question about the toolchain to a new worker, and wait for the answer."""
        buffer = bytearray()
        with self.fork() as connection:
            try:
                connection.sendall(protocol.frame(request))
                while (reply := take_reply(buffer, connection.recv(1 << 16))) is None:
                    pass
            except (WorkerDied, ConnectionError) as error:
                said = os.pread(self._log, 1 << 16, 0).decode(errors="replace").strip()
                cause = said.rpartition("\n")[2] or f"the worker {error}"
                raise ConfigError(
                    f"the compilers did not start: {cause}; `batchjit doctor` shows which are used"
                ) from None
        return reply

    def close(self) -> None:
        """Kill every worker, and remove the scratch folder."""
        process, self._process = self._process, None
        if process:
            self._control.close()
            os.close(self._log)
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            shutil.rmtree(self.scratch, ignore_errors=True)
