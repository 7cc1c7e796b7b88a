# From batchjit. A build replaces its copies of this file, so do not edit those.
"""Take the address of another library's array, once its dtype, layout and device are checked.

No library is imported here: one whose array is passed has been imported already. This file is
copied into users' packages, like the loader.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# CU_STREAM_LEGACY, which PyTorch and CuPy call 0.
DEFAULT_STREAM = 1
# DLPack's device types, and its DLTensor: data, device type and number, dimensions, the dtype's
# code, bits and lanes, shape, strides, and an offset from data.
_CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
_DLTENSOR = struct.Struct("PiiiBBHPPQ")
# What precedes it in a versioned capsule: the version, a context, a deleter, and flags.
_VERSIONED, _READ_ONLY = struct.Struct("IIPPQ"), 1
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DLPACK_NAMES = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}
_INTERFACE_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
# No tensor is this large, so a higher address is more than an offset from the null pointer.
LARGEST_OFFSET = 1 << 40
# The size of a CUtensorMap.
MAP_BYTES = 128
_NO_STORAGE = (
    "got an array with no memory of its own, as a sparse, sharded, fake or freed tensor is;"
    " pass a dense one, such as a DTensor's `to_local()`"
)


class ArgumentError(Exception):
    """Its arguments are the class to raise, and the rest of a sentence about a parameter."""


class Later(NamedTuple):
    """An address that can be asked for only when the launch's stream is known."""

    finish: Callable[[], Any]


class Call:
    """What one launch learns from its arrays."""

    __slots__ = (
        "asked",
        "device",
        "held",
        "locate",
        "own_stream",
        "read_only",
        "stream",
        "waiting",
    )

    def __init__(self, device: int, stream: int | None, locate: Callable[[int], Any]) -> None:
        self.device, self.stream = device, stream
        # From an address to its GPU's number, "host", or None if every GPU can reach it.
        self.locate = locate
        self.own_stream = DEFAULT_STREAM
        # The library that was last asked for its current stream.
        self.asked: object = None
        self.waiting = False
        self.held: tuple[Any, ...] = ()
        # The arguments that their libraries do not allow to be written.
        self.read_only: tuple[Any, ...] = ()

    def follow(self, stream: int, library: object) -> None:
        stream = stream or DEFAULT_STREAM
        if self.asked is not None and stream != self.own_stream:
            raise ArgumentError(
                ValueError,
                "is on another stream than the arrays before it; order the two, and give `stream`",
            )
        self.own_stream, self.asked = stream, library


Reader = Callable[[Any, "tuple[str, ...]", Call], Any]


class _Memo(dict[Any, Any]):
    """A function's results, found in half the time that `lru_cache` takes."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __missing__(self, key: Any) -> Any:
        if len(self) >= 256:
            self.clear()
        result = self[key] = self._function(key)
        return result


def _reader_of(kind: type) -> Reader | None:
    """A reader gives an address, a `Later`, or None if the value is no array after all."""
    for each in kind.__mro__:
        package = each.__module__.partition(".")[0]
        if (package, each.__name__) == ("torch", "Tensor"):
            return _torch
        if (package, each.__name__) == ("cupy", "ndarray"):
            return _cupy
        if (package, each.__name__) == ("cuda", "Buffer"):
            return _buffer
        if package in ("jax", "jaxlib") and each.__name__ == "ArrayImpl":
            return _jax
    return None if kind in (int, type(None)) else _by_protocol


def _map_reader_of(kind: type) -> Callable[[Any], bytes] | None:
    names = {(each.__module__.partition(".")[0], each.__name__) for each in kind.__mro__}
    if ("cuda", "CUtensorMap_st") in names:
        return lambda tensor_map: ctypes.string_at(tensor_map.getPtr(), MAP_BYTES)
    return _descriptor_bytes if ("cuda", "TensorMapDescriptor") in names else None


def _descriptor_bytes(descriptor: Any) -> bytes:
    """cuda.core shows them only to its own launch, as the first of a table of arguments."""
    table = sys.modules["cuda.core._kernel_arg_handler"].ParamHolder((descriptor,))
    return ctypes.string_at(ctypes.c_size_t.from_address(table.ptr).value, MAP_BYTES)


READERS = _Memo(_reader_of)
TENSOR_MAPS = _Memo(_map_reader_of)
_DTYPE_NAMES = _Memo(lambda dtype: str(dtype).removeprefix("torch."))


def device_of(value: Any, locate: Callable[[int], Any]) -> int | None:
    """The GPU that an argument is on, if it is an array that tells."""
    if hasattr(value, "__dlpack_device__"):
        kind, number = value.__dlpack_device__()
        return int(number) if kind == _CUDA else None
    interface = getattr(value, "__cuda_array_interface__", None)
    place = locate(interface["data"][0]) if interface else None
    return place if isinstance(place, int) else None


def _check(place: Any, dtype: str, contiguous: bool, dtypes: tuple[str, ...], call: Call) -> None:
    if place == "host":
        raise ArgumentError(ValueError, "got an array on the host; copy it to the GPU, or pin it")
    if place is not None and place != call.device:
        raise ArgumentError(
            ValueError,
            f"got an array on GPU {place}, and the current device is GPU {call.device};"
            " move the array, or make its device current",
        )
    if dtypes and dtype not in dtypes:
        raise ArgumentError(
            TypeError, f"takes an array of {' or '.join(dtypes)}, and got one of {dtype}"
        )
    if not contiguous:
        raise ArgumentError(ValueError, "got an array that is not contiguous; pass a copy that is")


def _torch(tensor: Any, dtypes: tuple[str, ...], call: Call) -> Any:
    try:
        address, contiguous = tensor.data_ptr(), tensor.is_contiguous()
    except RuntimeError:
        raise ArgumentError(ValueError, _NO_STORAGE) from None
    if address < LARGEST_OFFSET and _lacks_storage(tensor, address):
        raise ArgumentError(ValueError, _NO_STORAGE)
    place = tensor.get_device() if tensor.is_cuda else call.locate(address)
    dtype = _DTYPE_NAMES[tensor.dtype]
    # The usual tensor is spared the call.
    if not (contiguous and place == call.device and dtype in dtypes):
        _check(place, dtype, contiguous, dtypes, call)
    if tensor.is_neg():
        raise ArgumentError(ValueError, "got a negated view; pass `tensor.resolve_neg()`")
    if dtype[0] == "c" and tensor.is_conj():
        raise ArgumentError(ValueError, "got a conjugate view; pass `tensor.resolve_conj()`")
    if call.stream is None and call.asked is not _torch:
        torch = sys.modules["torch"]
        # Memory may have been pinned by another library, before PyTorch has any stream.
        if place is not None or torch.cuda.is_initialized():
            # torch.cuda.current_stream() would take longer than the launch. Triton calls this too.
            call.follow(torch._C._cuda_getCurrentRawStream(call.device), _torch)
    return address


def _lacks_storage(tensor: Any, address: int) -> bool:
    """PyTorch then adds a view's offset to the null pointer. An empty tensor needs no storage."""
    return bool(tensor.numel()) and address in (0, tensor.storage_offset() * tensor.element_size())


def _cupy(array: Any, dtypes: tuple[str, ...], call: Call) -> Any:
    memory = array.data
    _check(memory.device_id, _DTYPE_NAMES[array.dtype], array.flags.c_contiguous, dtypes, call)
    if call.stream is None and call.asked is not _cupy:
        call.follow(sys.modules["cupy"].cuda.get_current_stream().ptr, _cupy)
    return memory.ptr


def _buffer(buffer: Any, dtypes: tuple[str, ...], call: Call) -> Any:
    """A buffer is only bytes. Pinned and managed ones are reached from both sides."""
    address = int(buffer.handle)
    if not address and getattr(buffer, "is_closed", False):
        raise ArgumentError(ValueError, "got a buffer that is closed")
    if address and not buffer.is_device_accessible:
        _check("host", "", True, (), call)
    if address and not buffer.is_host_accessible:
        _check(buffer.device_id, "", True, (), call)
    return address


def _jax(array: Any, dtypes: tuple[str, ...], call: Call) -> Any:
    """JAX returns an array before it has computed it, and takes it to be constant from then on."""
    call.read_only += (array,)
    return _by_protocol(array, dtypes, call, is_ready=array.is_ready())


def _by_protocol(
    array: Any, dtypes: tuple[str, ...], call: Call, is_ready: bool | None = None
) -> Any:
    """The CUDA array interface comes first, as only it names a stream. It lacks some dtypes."""
    has_dlpack = hasattr(array, "__dlpack__")
    try:
        interface = array.__cuda_array_interface__
    except Exception as error:
        if not has_dlpack and not isinstance(error, AttributeError):
            raise
        interface = None
    if interface and not (has_dlpack and interface["typestr"][1] == "V"):
        address = _by_interface(array, interface, dtypes, call)
        # Before its version 3 the interface says nothing of pending work, and DLPack must wait.
        needs_no_wait = "stream" in interface if is_ready is None else is_ready
        if needs_no_wait or not has_dlpack:
            return address
        call.waiting = True
        return Later(functools.partial(_once_written, array, address, call))
    if not has_dlpack:
        return None
    kind, number = array.__dlpack_device__()
    if kind != _CUDA and (interface := getattr(array, "__array_interface__", None)):
        # NumPy's own has the same fields, and all its dtypes.
        return _by_interface(array, interface, dtypes, call)
    if kind not in (_CPU, _PINNED, _MANAGED):
        _check(number if kind == _CUDA else "host", "", True, (), call)
    call.waiting = True
    return Later(functools.partial(_by_dlpack, array, kind, dtypes, call))


def _by_interface(
    array: Any, interface: dict[str, Any], dtypes: tuple[str, ...], call: Call
) -> Any:
    (address, read_only), text = interface["data"], interface["typestr"]
    size = int(text[2:].partition("[")[0] or 8)
    dtype = "bool" if text == "|b1" else text
    if text[0] != ">" and text[1] in _INTERFACE_KINDS:
        dtype = f"{_INTERFACE_KINDS[text[1]]}{8 * size}"
    contiguous = _is_contiguous(interface["shape"], interface.get("strides"), size)
    _check(call.locate(address) if address else None, dtype, contiguous, dtypes, call)
    if not address and 0 not in interface["shape"]:
        raise ArgumentError(ValueError, _NO_STORAGE)
    if interface.get("mask") is not None:
        raise ArgumentError(ValueError, "got a masked array; pass its data and its mask apart")
    if read_only:
        call.read_only += (array,)
    if call.stream is None and interface.get("stream") is not None:
        call.follow(interface["stream"], _by_interface)
    return address or 0


@functools.cache
def _opener() -> Any:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))


def _exported(array: Any, kind: int, call: Call) -> Any:
    """The address of its DLTensor. Its library orders its own work before the launch's stream."""
    stream = None if kind in (_CPU, _PINNED) else call.stream
    try:
        capsule = array.__dlpack__(stream=stream)
    except BufferError as refusal:
        # Only a versioned capsule can hold a read-only array, and not every library has those.
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
        except (BufferError, TypeError):
            raise ArgumentError(
                ValueError, f"got an array that DLPack refuses: {refusal}"
            ) from None
        start = _opener()(capsule, b"dltensor_versioned")
        if _VERSIONED.unpack(ctypes.string_at(start, _VERSIONED.size))[-1] & _READ_ONLY:
            call.read_only += (array,)
        start += _VERSIONED.size
    else:
        start = _opener()(capsule, b"dltensor")
    call.held += (capsule,)
    return start


def _once_written(array: Any, address: int, call: Call) -> int:
    _exported(array, array.__dlpack_device__()[0], call)
    return address


def _by_dlpack(array: Any, kind: int, dtypes: tuple[str, ...], call: Call) -> Any:
    fields = _DLTENSOR.unpack(ctypes.string_at(_exported(array, kind, call), _DLTENSOR.size))
    address, _, _, count, code, bits, lanes, shape, strides, offset = fields
    dtype = _DLPACK_NAMES.get(code) or f"{_DLPACK_KINDS.get(code, f'kind {code}, bits ')}{bits}"
    dtype += f"x{lanes}" * (lanes != 1)
    read = (ctypes.c_int64 * count).from_address
    contiguous = not (count and strides) or _is_contiguous(read(shape)[:], read(strides)[:], 1)
    place = call.locate(address) if kind in (_CPU, _PINNED) else None
    _check(place, dtype, contiguous, dtypes, call)
    if not address and not (count and 0 in read(shape)):
        raise ArgumentError(ValueError, _NO_STORAGE)
    return address + offset


def _is_contiguous(shape: Sequence[int], strides: Sequence[int] | None, step: int) -> bool:
    if strides is None or 0 in shape:
        return True
    for axis in reversed(range(len(shape))):
        if shape[axis] != 1 and strides[axis] != step:
            return False
        step *= shape[axis]
    return True
