"""Serve the files that NVRTC asks for, and record each one, found or not.

The compiler gets the very bytes that are hashed, so an edit in mid-compile cannot file a result
under the wrong contents. It works in an empty folder and sees only relative names and aliases,
so a relative name that slipped past the trace would fail to open, not go unrecorded.
"""

import ctypes
import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_void_p

from batchjit_workers.files import UNREADABLE, clean_text, digest, read_input
from batchjit_workers.libc import libc, memory_file
from batchjit_workers.libraries.intercept import Imports
from batchjit_workers.protocol import Compile, Reads, Survey

# LTO-IR records the working folder, so NVRTC is told of one that is the same everywhere.
_WORKING_FOLDER = "/proc/self/cwd"
# What NVRTC writes under this name is kept in memory. It must be the same for a PCH's every user.
EXPANDED = "<expanded>"


class _MemoryStream:
    """NVRTC flushes after each line, which with a file would be 100,000 system calls for CUB."""

    def __init__(self) -> None:
        self._start, self._size = c_void_p(), ctypes.c_size_t()
        self.file: int | None = libc.open_memstream(byref(self._start), byref(self._size))
        _streams.append(self)

    def written(self) -> bytes:
        return ctypes.string_at(self._start, self._size.value)


# Closing is up to NVRTC, and writes to these, so none is freed. A worker that has grown is retired.
_streams: list[_MemoryStream] = []


class Trace:
    def __init__(self, request: Compile, scratch: str) -> None:
        earlier = request.reuse.origin if isinstance(request.reuse, Survey) else None
        self.texts: dict[str, bytes | None] = {**earlier.headers} if earlier else {}
        self.unsteady = False
        self._expansion: _MemoryStream | None = None
        # Why each could not be read. NVRTC takes these for absent, and goes on to the next folder.
        self.unreadable: dict[str, str | None] = {}
        self._request = request
        self._scratch = scratch + "/"
        self._folder = os.environ["PWD"].rstrip("/") + "/"
        self._first_stand_in: int | None = None
        self._read_at: list[float] = []

    def reads(self) -> Reads:
        seen = {name: text if text is None else digest(text) for name, text in self.texts.items()}
        return seen | dict.fromkeys(self.unreadable, UNREADABLE)

    def expanded(self) -> bytes:
        return self._expansion.written() if self._expansion else b""

    def header_seconds(self) -> float:
        """About how long the compiler spent in headers. The first precedes every source."""
        return self._read_at[-1] - self._read_at[1] if self._read_at[1:] else 0.0

    def errors(self) -> str:
        """Lines for the log, if the compile must fail whatever NVRTC made of it."""
        return "".join(
            f"error: the header {name} cannot be read ({reason}); check the permissions and links"
            " along that path\n"
            for name, reason in self.unreadable.items()
        )

    def only_probed_stand_in(self) -> bool:
        """Whether the first stand-in was opened and left unread, as `__has_include` does."""
        first = self._first_stand_in
        return first is not None and os.lseek(first, 0, os.SEEK_CUR) == 0

    def close(self) -> None:
        if self._first_stand_in is not None:
            os.close(self._first_stand_in)

    def _name(self, path: bytes) -> str | None:
        """The name behind a path, or None for NVRTC's own files."""
        name = os.fsdecode(path)
        if name.startswith(self._scratch) and not name.startswith(self._scratch + "empty/"):
            return None
        return name.removeprefix(self._folder)

    def _text(self, name: str) -> bytes | None:
        if name not in self.texts:
            try:
                data = read_input(self._request.view.locate(name))
            except OSError as error:
                data, self.unreadable[name] = None, error.strerror
            self.texts[name] = data and clean_text(data)
        return self.texts[name]

    def open(self, real: Callable[..., int | None], path: bytes, mode: bytes) -> int | None:
        name = self._name(path)
        if name is None:
            return real(path, mode)
        if name == EXPANDED:
            self._expansion = _MemoryStream()
            return self._expansion.file
        if not mode.startswith(b"r"):
            return real(os.fsencode(self._request.view.locate(name)), mode)
        text = self._text(name)
        if text is None:
            ctypes.set_errno(errno.ENOENT)
            return None
        self._read_at.append(time.perf_counter())
        descriptor = memory_file()
        if os.pwrite(descriptor, text, 0) != len(text):
            raise OSError(errno.ENOMEM, name)
        stand_ins = self._request.stand_ins
        # What lies in batchjit/ stands in for no header that NVRTC lacks.
        stands_in = (
            stand_ins and name.startswith(stand_ins) and f"{stand_ins}/batchjit/" not in name
        )
        if stands_in and self._first_stand_in is None:
            self._first_stand_in = os.dup(descriptor)
        stream: int | None = libc.fdopen(descriptor, b"r")
        return stream

    def stat(self, real: Callable[[bytes], int], path: bytes) -> int:
        name = self._name(path)
        if name is None:
            return real(path)
        if name == EXPANDED:
            # NVRTC writes only to a regular file, and any one shows that.
            return real(os.fsencode(__file__))
        location = self._request.view.locate(name)
        status = real(os.fsencode(location))
        if name in self.texts:
            self.unsteady |= status != 0 and self.texts[name] is not None
        elif name != self._request.name and not (status == 0 and os.path.isdir(location)):
            self.unsteady |= (self._text(name) is not None) and status != 0
        return status


_current: Trace | None = None
_faults: list[Exception] = []


def _open(real: Callable[..., int | None], path: bytes, mode: bytes) -> int | None:
    try:
        return _current.open(real, path, mode) if _current else real(path, mode)
    except Exception as fault:  # An exception cannot cross NVRTC's frames.
        _faults.append(fault)
        return None


def _stat(real: Callable[[bytes], int], path: bytes) -> int:
    try:
        return _current.stat(real, path) if _current else real(path)
    except Exception as fault:
        _faults.append(fault)
        return -1


def _getcwd(real: Callable[..., int | None], buffer: int | None, size: int) -> int | None:
    name = os.environb[b"PWD"] + b"\0" if _current else b""
    if not buffer or not 0 < len(name) <= size:
        return real(buffer, size)
    ctypes.memmove(buffer, name, len(name))
    return buffer


def install(imports: Imports) -> None:
    imports.replace("getcwd", c_void_p, [c_void_p, ctypes.c_size_t], _getcwd)
    for suffix in ("", "64"):
        imports.replace(f"fopen{suffix}", c_void_p, [c_char_p, c_char_p], _open)
        imports.replace(
            f"stat{suffix}",
            c_int,
            [c_char_p, c_void_p],
            lambda real, path, out: _stat(lambda place: real(place, out), path),
        )
        # What stat was called before glibc 2.33.
        imports.replace(
            f"__xstat{suffix}",
            c_int,
            [c_int, c_char_p, c_void_p],
            lambda real, version, path, out: _stat(lambda place: real(version, place, out), path),
        )


@contextmanager
def tracing(request: Compile) -> Iterator[Trace]:
    global _current
    scratch = os.environ["TMPDIR"]
    os.chdir(request.view.root if request.real_paths else f"{scratch}/empty")
    os.environ["PWD"] = os.getcwd() if request.real_paths else _WORKING_FOLDER
    _current = trace = Trace(request, scratch)
    try:
        yield trace
        if _faults:
            raise _faults.pop()
    finally:
        _current = None
        trace.close()
