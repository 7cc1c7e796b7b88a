# From batchjit. A build replaces its copies of this file, so do not edit those.
"""Launch one kernel through the driver. This file is copied into users' packages, too."""

from __future__ import annotations

import ctypes
import functools
import itertools
import operator
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ._arguments import Signature
from ._arrays import DEFAULT_STREAM, Call, device_of

Parameters = Sequence["tuple[str | None, int, int]"]
# A kernel's handle on the current device, and its parameters in each image that fits that device.
Loaded = tuple[Any, "dict[str, Parameters | None]"]

# CUlaunchConfig, with no attributes: grid, block, shared bytes and stream. Arguments follow it.
_CONFIG = "=7I4xQ16x"


class Launcher:
    def __init__(self, cuda: Any, label: str, load: Callable[[], Loaded]) -> None:
        self._cuda, self._label, self._load = cuda, label, load
        self._locate = functools.partial(_locate, cuda)
        self._kernels: dict[int, _Kernel] = {}

    def launch(
        self, grid: Any, block: Any, arguments: Sequence[Any], stream: Any, shared_bytes: int
    ) -> None:
        cuda = self._cuda
        status, current = cuda.cuCtxGetDevice()
        if status:
            return self._launch_without_context(grid, block, arguments, stream, shared_bytes)
        device = int(current)
        kernel = self._kernels.get(device)
        if kernel is None:
            kernel = self._kernels[device] = _Kernel(cuda, self._label, device, *self._load())
        call = Call(device, None if stream is None else _handle(stream), self._locate)
        values = kernel.signature.convert(arguments, call)
        shape = _dimensions("grid", grid) + _dimensions("block", block)
        if type(shared_bytes) is not int or not 0 <= shared_bytes <= kernel.shared_bytes:
            kernel.allow(shared_bytes)
        # The driver copies the arguments, so a block of them is free again after the call.
        try:
            memory, config, table = packed = kernel.free.pop()
        except IndexError:
            memory, config, table = packed = kernel.new_block()
        kernel.pack(memory, 0, *shape, shared_bytes, call.stream, *values)
        (status,) = cuda.cuLaunchKernelEx(config, kernel.function, table, 0)
        kernel.free.append(packed)
        if status:
            raise kernel.failure(status, shape)

    def _launch_without_context(
        self, grid: Any, block: Any, arguments: Sequence[Any], stream: Any, shared_bytes: int
    ) -> None:
        """A new thread has none. It borrows that of the arrays' GPU, and is left as it was."""
        cuda = self._cuda
        devices = (device_of(each, self._locate) for each in arguments)
        context = _primary_context(cuda, next((each for each in devices if each is not None), 0))
        _checked(cuda.cuCtxPushCurrent, context)
        try:
            _checked(cuda.cuCtxGetDevice)
            self.launch(grid, block, arguments, stream, shared_bytes)
        finally:
            cuda.cuCtxPopCurrent()


class _Kernel:
    """A kernel on one device."""

    def __init__(
        self, cuda: Any, label: str, device: int, handle: Any, images: dict[str, Parameters | None]
    ) -> None:
        self._cuda, self._label, self._device, self._handle = cuda, label, device, handle
        # The driver takes a kernel for a function, and then uses the current context.
        self.function = cuda.CUfunction(int(handle))
        self.signature = Signature(label, self._parameters(images))
        self._layout = struct.Struct(_CONFIG + "".join(self.signature.codes))
        self.pack = self._layout.pack_into
        self.free: list[tuple[Any, Any, int]] = []
        self.shared_bytes: int = self._attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")

    def _attribute(self, name: str) -> Any:
        kind = getattr(self._cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return _checked(self._cuda.cuKernelGetAttribute, kind, self._handle, self._device)

    def _parameters(self, images: dict[str, Parameters | None]) -> Parameters:
        # The driver says which __CUDA_ARCH__ it runs. It prefers machine code, and then a suffix.
        number = str(self._attribute("PTX_VERSION"))

        def rank(arch: str) -> tuple[bool, bool, int, bool, bool]:
            own = arch.partition("_")[2].rstrip("af")
            return own == number, arch[0] == "s", int(own), arch[-1] == "a", arch[-1] == "f"

        listed = images[max(images, key=rank)] if images else None
        if listed is not None:
            return listed
        # An index of the first release has none. The driver knows the sizes.
        found: list[tuple[None, int, int]] = []
        while True:
            status, offset, size = self._cuda.cuKernelGetParamInfo(self._handle, len(found))
            if status == self._cuda.CUresult.CUDA_ERROR_INVALID_VALUE:
                return found
            if status:
                raise RuntimeError(f"cannot learn the parameters of {self._label}: {status.name}")
            found.append((None, size, offset))

    def new_block(self) -> tuple[Any, Any, int]:
        """Memory for the configuration and the values, and then for a pointer to each value."""
        sizes = [struct.calcsize(f"={code}") for code in self.signature.codes]
        words = (self._layout.size + 7) // 8
        memory = (ctypes.c_uint64 * (words + len(sizes) + 1))()
        start = ctypes.addressof(memory)
        places = itertools.accumulate(sizes, initial=start + struct.calcsize(_CONFIG))
        memory[words:] = list(places)
        return memory, self._cuda.CUlaunchConfig(_ptr=start), start + 8 * words

    def allow(self, shared_bytes: Any) -> None:
        """Opt in to all the shared memory that the GPU has, if this much needs it."""
        cuda, count = self._cuda, _count("shared_bytes", shared_bytes, 0)
        if count <= self.shared_bytes:
            return
        kind = cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        most = _checked(cuda.cuDeviceGetAttribute, kind, self._device)
        most -= self._attribute("SHARED_SIZE_BYTES")
        if count > most:
            raise ValueError(
                f"shared_bytes is {count}, and this GPU has at most {most} for {self._label}"
            )
        kind = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(cuda.cuKernelSetAttribute, kind, most, self._handle, self._device)
        self.shared_bytes = most

    def failure(self, status: Any, shape: tuple[int, ...]) -> RuntimeError:
        text = f"cannot launch {self._label} with grid {shape[:3]} and block {shape[3:]}"
        text += f": the driver said {status.name}"
        if status.name in ("CUDA_ERROR_INVALID_VALUE", "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"):
            most = self._attribute("MAX_THREADS_PER_BLOCK")
            if shape[3] * shape[4] * shape[5] > most:
                text += f"; a block of this kernel has at most {most} threads"
        return RuntimeError(text)


def _checked(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status:
        raise RuntimeError(f"{function.__name__} failed: the driver said {status.name}")
    return results[0] if results else None


@functools.cache
def _primary_context(cuda: Any, device: int) -> Any:
    return _checked(cuda.cuDevicePrimaryCtxRetain, device)


def _locate(cuda: Any, address: int) -> int | str | None:
    kinds, ask = cuda.CUpointer_attribute, cuda.cuPointerGetAttribute
    status, memory = ask(kinds.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)
    if not status and ask(kinds.CU_POINTER_ATTRIBUTE_IS_MANAGED, address)[1]:
        return None
    if status:
        return "host"
    if memory != cuda.CUmemorytype.CU_MEMORYTYPE_DEVICE:
        # Pinned memory is mapped, and on most systems at the host's own address.
        status, mapped = ask(kinds.CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address)
        return "host" if status or int(mapped) != address else None
    return int(_checked(ask, kinds.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))


def _handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    elif type(stream).__name__ in ("CUstream", "cudaStream_t"):
        stream = int(stream)
    elif type(stream) is not int:
        # Releases of PyTorch and CuPy from before that protocol.
        stream = getattr(_as_cuda(stream), "cuda_stream", getattr(stream, "ptr", stream))
    if type(stream) is not int or not 0 <= stream < 1 << 64:
        raise TypeError(f"stream takes a CUDA stream or its handle, and got {stream!r}")
    return stream or DEFAULT_STREAM


def _as_cuda(stream: Any) -> Any:
    """A `torch.Stream` may be of any kind of device, so it has a number in place of a handle."""
    torch = sys.modules.get("torch")
    if torch and type(stream) is torch.Stream and stream.device.type == "cuda":
        names = ("stream_id", "device_index", "device_type")
        return torch.cuda.Stream(**{name: getattr(stream, name) for name in names})
    return stream


def _count(name: str, value: Any, least: int = 1) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} takes whole numbers, and got {value!r}") from None
    if not least <= count < 1 << 31:
        raise ValueError(f"{name} takes numbers from {least} to 2**31 - 1, and got {count}")
    return count


def _dimensions(name: str, value: Any) -> tuple[int, ...]:
    if type(value) is int and 0 < value < 1 << 31:
        return value, 1, 1
    if not isinstance(value, (tuple, list)):
        return _count(name, value), 1, 1
    if not 0 < len(value) < 4:
        raise ValueError(f"{name} takes one to three numbers, and got {value!r}")
    return (*[_count(name, each) for each in value], 1, 1)[:3]
