"""NVRTC and nvJitLink, as nvrtc.h and nvJitLink.h declare them.

They are called through ctypes. Some releases of cuda-bindings, which PyTorch pins, need a driver
before they will load a compiler.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from batchjit_workers.diagnostics.faults import Ending
from batchjit_workers.libc import libc
from batchjit_workers.libraries import placement
from batchjit_workers.protocol import InputKind, Libraries

# nvrtcResult: success, an invalid option, and errors in the source.
_ENDINGS = {0: Ending.DONE, 5: Ending.REFUSED, 6: Ending.REFUSED}
_HEAP_EXHAUSTED = 14
_FLOW_CALLBACK = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
# A C function that does nothing else, whatever it is given.
_RETURNS_ZERO = libc.pthread_mutexattr_destroy
_INPUT_TYPES: dict[InputKind, int] = {
    "cubin": 1,
    "ptx": 2,
    "ltoir": 3,
    "fatbin": 4,
    "object": 5,
    "library": 6,
}

_loaded: dict[str, ctypes.CDLL] = {}


def load(paths: Libraries) -> ctypes.CDLL:
    """Load the libraries for the life of this process, and return NVRTC."""
    # NVRTC asks for its builtins by name, and gets the ones that are already loaded.
    _loaded["builtins"] = placement.load(paths.builtins)
    _loaded.update(nvJitLink=ctypes.CDLL(paths.nvjitlink), nvrtc=placement.load(paths.nvrtc))
    return _loaded["nvrtc"]


def built_in_header() -> str:
    """A text that includes the header which NVRTC reads before every source."""
    with open(_loaded["builtins"]._name, "rb") as library:
        data = library.read()
    # The rest of the library is device code.
    middle = data.find(b"NDEBUG")
    return data[data.rfind(b"\0", 0, middle) + 1 : data.find(b"\0", middle)].decode("latin-1")


def _call(library: str, name: str, *arguments: Any) -> int:
    status: int = getattr(_loaded[library], library + name)(*arguments)
    return status


def _strings(words: Sequence[str]) -> tuple[int, Any]:
    return len(words), (c_char_p * len(words))(*(word.encode() for word in words))


def _fetch(library: str, handle: c_void_p, what: str) -> bytes:
    size = c_size_t()
    _call(library, f"Get{what}Size", handle, byref(size))
    # One more, since some sizes leave out the NUL that is then written.
    buffer = ctypes.create_string_buffer(size.value + 1)
    if size.value:
        _call(library, f"Get{what}", handle, buffer)
    return ctypes.string_at(buffer, size.value)


def version(library: str) -> tuple[int, int]:
    major, minor = c_int(), c_int()
    _call(library, "Version", byref(major), byref(minor))
    return major.value, minor.value


def supported_archs() -> tuple[int, ...]:
    count = c_int()
    _call("nvrtc", "GetNumSupportedArchs", byref(count))
    numbers = (c_int * count.value)()
    _call("nvrtc", "GetSupportedArchs", numbers)
    return tuple(numbers)


def set_pch_heap_size(size: int) -> None:
    _call("nvrtc", "SetPCHHeapSize", c_size_t(size))


class Program:
    """One source in NVRTC."""

    def __init__(self, text: bytes, name: str, expressions: Sequence[str] = ()) -> None:
        self._handle = c_void_p()
        _call("nvrtc", "CreateProgram", byref(self._handle), text, name.encode(), 0, None, None)
        for expression in expressions:
            _call("nvrtc", "AddNameExpression", self._handle, expression.encode())

    def compile(self, options: Sequence[str]) -> tuple[Ending, str]:
        """How it ended, and the log."""
        status = _call("nvrtc", "CompileProgram", self._handle, *_strings(options))
        log = self.output("ProgramLog").rstrip(b"\0").decode(errors="replace")
        ending = _ENDINGS.get(status, Ending.BROKE)
        return ending, log or (f"error: NVRTC returned status {status}" if status else "")

    def ask_before_back_end(self, may_go_on: Callable[[], bool]) -> None:
        """NVRTC first polls for a cancel after its front end, errors or not. 12.6 never does."""
        answer = functools.cache(may_go_on)

        def poll(payload: int | None, reserved: int | None) -> int:
            if answer():
                # Hundreds of polls follow, and Python would add some milliseconds to a compile.
                _call("nvrtc", "SetFlowCallback", self._handle, _RETURNS_ZERO, None)
            return int(not answer())

        self._poll = _FLOW_CALLBACK(poll)
        if hasattr(_loaded["nvrtc"], "nvrtcSetFlowCallback"):
            _call("nvrtc", "SetFlowCallback", self._handle, self._poll, None)

    def output(self, what: str) -> bytes:
        return _fetch("nvrtc", self._handle, what)

    def lowered(self, expression: str) -> str:
        symbol = c_char_p()
        _call("nvrtc", "GetLoweredName", self._handle, expression.encode(), byref(symbol))
        return (symbol.value or b"").decode()

    def pch_heap(self) -> tuple[int, bool]:
        """The size that creating a PCH needed, and whether the heap was too small."""
        needed = c_size_t()
        _call("nvrtc", "GetPCHHeapSizeRequired", self._handle, byref(needed))
        return needed.value, _call("nvrtc", "GetPCHCreateStatus", self._handle) == _HEAP_EXHAUSTED

    def close(self) -> None:
        _call("nvrtc", "DestroyProgram", byref(self._handle))


class Linker:
    """One link in nvJitLink. After a call fails, `status` says so and the others do nothing."""

    def __init__(self, options: Sequence[str]) -> None:
        self._handle = c_void_p()
        self.status = _call("nvJitLink", "Create", byref(self._handle), *_strings(options))

    def add(self, kind: InputKind, data: bytes, name: str) -> None:
        given = _INPUT_TYPES[kind], data, c_size_t(len(data)), name.encode()
        self.status = self.status or _call("nvJitLink", "AddData", self._handle, *given)

    def complete(self, what: str) -> bytes:
        self.status = self.status or _call("nvJitLink", "Complete", self._handle)
        return b"" if self.status else self.output(f"Linked{what}")

    def output(self, what: str) -> bytes:
        return _fetch("nvJitLink", self._handle, what) if self._handle else b""

    def close(self) -> None:
        if self._handle:
            _call("nvJitLink", "Destroy", byref(self._handle))
