# From batchjit. A build replaces its copies of this file, so do not edit those.
"""Check a launch's arguments against a kernel's parameters, and turn them into plain values.

Nothing here needs a GPU. This file is copied into users' packages, like the loader.
"""

from __future__ import annotations

import ctypes
import functools
import math
import numbers
import re
import struct
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from ._arrays import MAP_BYTES, READERS, TENSOR_MAPS, ArgumentError, Call, Later
from ._usual import Usual, checker

Converter = Callable[[Any, Call], Any]

# The demangler's spellings. A kernel is built for Linux, where a long has 64 bits.
_DTYPES = {
    "bool": "bool",
    "char": "int8",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long": "int64",
    "unsigned long": "uint64",
    "long long": "int64",
    "unsigned long long": "uint64",
    "float": "float32",
    "double": "float64",
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "cutlass::half_t": "float16",
    "cutlass::bfloat16_t": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
}
_CODES = {
    "bool": "?",
    "int8": "b",
    "uint8": "B",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float16": "e",
    "bfloat16": "H",
    "float32": "f",
    "float64": "d",
}
# From these on, a number would round to infinity.
_TOO_LARGE = {
    "float16": 65520.0,
    "bfloat16": 2.0**128 - 2.0**119,
    "float32": 2.0**128 - 2.0**103,
    "float64": math.inf,
}
_QUALIFIERS = re.compile(r"(?: (?:const|volatile|restrict))+$")
_VECTOR = re.compile(r"(u?)(char|short|int|long|longlong|float|double|__half|__nv_bfloat16)[1-4]")
_COMPLEX = re.compile(r"(?:cuda::std|thrust)::(?:\w+::)*complex<(float|double)>")
_PAIRS = {"float": "complex64", "double": "complex128"}
_NO_ADDRESS = "takes an array on the GPU, a cuda.core Buffer, an address or None"


class Signature:
    """One kernel's parameters. `codes` has each one's format for `struct`."""

    def __init__(self, label: str, parameters: Sequence[tuple[str | None, int, int]]) -> None:
        self._label = label
        self._types = [kind or f"{size} bytes" for kind, size, _ in parameters]
        chosen = [_converter(kind, size) for kind, size, _ in parameters]
        self.codes = [code for code, _, _ in chosen]
        self._converters = [converter for _, converter, _ in chosen]
        self._usual = [usual for _, _, usual in chosen]
        # The pointers through which the kernel may write, until one has drawn its warning.
        self._writing = {n for n, (kind, _, _) in enumerate(parameters) if _may_write(kind)}

    def usual_checker(self, torch: Any, device: int) -> Any:
        """See `_usual.py`. None unless every type is known, and a tensor will give the stream."""
        usual = [each for each in self._usual if each]
        if len(usual) < len(self._usual) or all(each.dtypes is None for each in usual):
            return None
        return checker(usual, self._converters, torch, device)

    def convert(self, arguments: Sequence[Any], call: Call) -> list[Any]:
        """The values to pack. Afterwards `call` has the stream to run on."""
        if len(arguments) != len(self._converters):
            raise self._wrong_count(len(arguments))
        values: list[Any] = []
        try:
            for converter, argument in zip(self._converters, arguments):  # noqa: B905 - Python 3.9
                values.append(converter(argument, call))
        except ArgumentError as error:
            raise self._refusal(len(values), error) from None
        if call.stream is None:
            call.stream = call.own_stream
        if call.waiting:
            for position, value in enumerate(values):
                try:
                    values[position] = value.finish() if isinstance(value, Later) else value
                except ArgumentError as error:
                    raise self._refusal(position, error) from None
        if call.read_only:
            self._warn_of(call.read_only, arguments)
        return values

    def _warn_of(self, read_only: Sequence[Any], arguments: Sequence[Any]) -> None:
        """No error, since many a kernel only reads through a pointer that is not const."""
        for position in sorted(self._writing):
            for array in read_only:
                if array is arguments[position] and position in self._writing:
                    text = "got a read-only array, which the kernel must not write to; if it only"
                    text += " reads, make it a pointer to const, and otherwise pass another array"
                    warnings.warn(f"{self._place(position)} {text}", stacklevel=_callers_level())
                    self._writing.discard(position)

    def _place(self, position: int) -> str:
        return f"parameter {position + 1} ({self._types[position]}) of {self._label}"

    def _refusal(self, position: int, error: ArgumentError) -> Exception:
        kind, text = error.args
        refusal: Exception = kind(f"{self._place(position)} {text}")
        return refusal

    def _wrong_count(self, given: int) -> TypeError:
        count = len(self._types)
        text = f"{self._label} takes {count} argument{'s' * (count != 1)}"
        text += f" ({', '.join(self._types)}), and got {given}"
        if given < count:
            text += f"; parameter {given + 1} ({self._types[given]}) is missing"
        return TypeError(text)


def _callers_level() -> int:
    """The `stacklevel` at which a warning of our caller's names the line that called the loader."""
    frame, level, loader = sys._getframe(1), 1, __name__.rpartition(".")[0] + "._"
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(loader):
        frame, level = frame.f_back, level + 1
    return level


def _may_write(kind: str | None) -> bool:
    kind = _QUALIFIERS.sub("", kind or "")
    to_rows = re.match(r"([^(]*) \(\*[ a-z]*\) \[", kind)
    if not to_rows and not kind.endswith(("*", "&")):
        return False
    qualifiers = _QUALIFIERS.search(to_rows[1] if to_rows else kind[:-1])
    return not qualifiers or "const" not in qualifiers[0]


def _converter(kind: str | None, size: int) -> tuple[str, Converter, Usual | None]:
    if kind is None:
        return f"{size}s", _unknown(size), None
    kind = _QUALIFIERS.sub("", kind)
    if size == 8 and (kind.endswith(("*", "&")) or re.match(r"[^<(]*\(\*", kind)):
        dtypes = _dtypes_of(_QUALIFIERS.sub("", kind[:-1]))
        return "Q", _pointer(dtypes), Usual(dtypes)
    dtype = _DTYPES.get(kind, "")
    code = _CODES.get(dtype)
    if not code or struct.calcsize(f"={code}") != size:
        return f"{size}s", functools.partial(_sized, size), Usual()
    if dtype == "bool":
        return code, _integer(0, 1), Usual()
    if dtype in _TOO_LARGE:
        real, most = _real(_TOO_LARGE[dtype]), math.nextafter(_TOO_LARGE[dtype], 0)
        if dtype == "bfloat16":
            return code, lambda value, call: _bfloat16(real(value, call)), Usual()
        return code, real, Usual(None, float, -most, most)
    low = 0 if code.isupper() else -(1 << 8 * size - 1)
    high = low + (1 << 8 * size) - 1
    return code, _integer(low, high), Usual(None, int, low, high)


def _dtypes_of(element: str) -> tuple[str, ...]:
    """The dtypes that an array of this C++ type may have. None are known for void or a struct."""
    if element == "char":
        return "int8", "uint8"
    if element in _DTYPES:
        return (_DTYPES[element],)
    if found := _COMPLEX.fullmatch(element):
        return (_PAIRS[found[1]],)
    if found := _VECTOR.fullmatch(element):
        scalar = ("unsigned " if found[1] else "") + found[2].replace("longlong", "long")
        pair = _PAIRS.get(element.removesuffix("2"))
        return tuple(filter(None, (_DTYPES.get(scalar), pair)))
    return ()


def _shown(value: Any) -> str:
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    known = package in ("numpy", "torch", "cupy", "ctypes")
    return f"{package}.{kind.__name__}" if known else kind.__name__


def _number(value: Any) -> Any:
    """The Python number in a ctypes or NumPy scalar, or else the value itself."""
    if isinstance(value, ctypes._SimpleCData):
        return value.value
    kinds = (each.__module__ + "." + each.__name__ for each in type(value).__mro__)
    return value.item() if "numpy.generic" in kinds else value


def _integer(low: int, high: int) -> Converter:
    def convert(value: Any, call: Call) -> Any:
        if type(value) is not int:
            number = value if isinstance(value, numbers.Integral) else _number(value)
            if not isinstance(number, numbers.Integral):
                raise ArgumentError(TypeError, f"takes an integer, and got a {_shown(value)}")
            value = int(number)
        if low <= value <= high:
            return value
        raise ArgumentError(ValueError, f"holds {low} to {high}, and {_figure(value)} does not fit")

    return convert


def _real(too_large: float) -> Converter:
    def convert(value: Any, call: Call) -> Any:
        if type(value) is not float:
            number = value if isinstance(value, numbers.Real) else _number(value)
            if not isinstance(number, numbers.Real):
                raise ArgumentError(TypeError, f"takes a number, and got a {_shown(value)}")
            try:
                value = float(number)
            except OverflowError:
                raise ArgumentError(ValueError, f"cannot hold {_figure(number)}") from None
        if too_large <= abs(value) < math.inf:
            raise ArgumentError(ValueError, f"cannot hold {value}")
        return value

    return convert


def _figure(number: Any) -> str:
    # Python refuses to print an integer of thousands of digits.
    return str(number) if abs(number) < 1e40 else "so large a number"


def _bfloat16(value: float) -> int:
    if math.isfinite(value) and value:
        # Rounded once, to eight bits, and to fewer below the smallest normal number.
        unit = 2.0 ** (max(math.frexp(value)[1], -125) - 8)
        value = math.copysign(round(value / unit) * unit, value)
    return int.from_bytes(struct.pack(">f", value)[:2], "big")


_address = _integer(0, (1 << 64) - 1)


def _pointer(dtypes: tuple[str, ...]) -> Converter:
    def convert(value: Any, call: Call) -> Any:
        reader = READERS[type(value)]
        found = reader(value, dtypes, call) if reader else None
        if found is not None:
            return found
        if value is None or isinstance(value, ctypes.c_void_p):
            return 0 if value is None else value.value or 0
        if type(value).__name__ == "CUdeviceptr":
            return int(value)
        if isinstance(value, numbers.Integral) and not isinstance(value, bool):
            return _address(value, call)
        raise ArgumentError(TypeError, f"{_NO_ADDRESS}, and got a {_shown(value)}")

    return convert


def _sized(size: int, value: Any, call: Call, why: str = "") -> bytes:
    read = TENSOR_MAPS[type(value)]
    if read and size == MAP_BYTES:
        return bytes(read(value))
    kinds = "a tensor map, or " * (size == MAP_BYTES) + "a ctypes or NumPy value"
    wanted = f"{why}takes {kinds} of exactly {size} bytes"
    try:
        view = memoryview(value)
    except (TypeError, ValueError, BufferError):
        raise ArgumentError(TypeError, f"{wanted}, and got a {_shown(value)}") from None
    # Field names stand between colons. An O outside them is a pointer to a Python object.
    if "O" in re.sub(":[^:]*:", "", view.format):
        raise ArgumentError(TypeError, f"{wanted}, and got Python objects")
    if view.nbytes != size:
        raise ArgumentError(TypeError, f"{wanted}, and got a {_shown(value)} of {view.nbytes}")
    return view.tobytes()


def _unknown(size: int) -> Converter:
    """An array is as exact as a value is: its address has eight bytes."""

    def convert(value: Any, call: Call) -> Any:
        reader = READERS[type(value)]
        is_struct = getattr(getattr(value, "dtype", None), "names", None)
        by_value = type(value).__module__ == "numpy" and (is_struct or not value.ndim)
        found = reader(value, (), call) if reader and size == 8 and not by_value else None
        if found is None:
            return _sized(size, value, call, "is of a type that is not known, so it ")
        if isinstance(found, Later):
            return Later(lambda: struct.pack("=Q", found.finish()))
        return struct.pack("=Q", found)

    return convert
