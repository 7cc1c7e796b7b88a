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
from ._fatbin import unload_those_let_go
from ._gpus import checked
from ._modes import Modes, OnDevice, attributes, refusal, undivided

Parameters = Sequence["tuple[str | None, int, int]"]
# A kernel's handle on the current device, and its parameters in each image that fits that device.
Loaded = tuple[Any, "dict[str, Parameters | None]"]

# CUlaunchConfig: grid, block, shared bytes, stream, and the attributes' address and number.
# The arguments follow it.
_CONFIG = "=7I4xQQI4x"
_NO_ATTRIBUTES = 0, 0, None
_LIMIT = 1 << 31


class Launcher:
    def __init__(
        self,
        cuda: Any,
        label: str,
        load: Callable[[], Loaded],
        on_capture: Callable[[], None] | None,
    ) -> None:
        """Code that can be unloaded has an `on_capture`, for a launch that goes into a graph."""
        self._cuda, self._label, self._load, self._on_capture = cuda, label, load, on_capture
        self._locate = functools.partial(_locate, cuda)
        self._kernels: dict[int, _Kernel] = {}

    def launch(
        self,
        grid: Any,
        block: Any,
        arguments: Sequence[Any],
        stream: Any,
        shared_bytes: int,
        asked: tuple[Any, Any, Any] | None,
    ) -> None:
        """`asked` is what the program gave for the fields of `Modes`, if it gave any."""
        cuda = self._cuda
        status, current = cuda.cuCtxGetDevice()
        if status:
            return self._launch_without_context(grid, block, arguments, stream, shared_bytes, asked)
        device = int(current)
        kernel = known = self._kernels.get(device)
        if kernel is None:
            handle, images = self._load()
            kernel = _Kernel(OnDevice(cuda, handle, device, self._label), images)
            self._kernels[device] = kernel
        try:
            values = kernel.check_usual and kernel.check_usual(arguments)
        except Exception:
            values = None
        if values:
            stream = kernel.torch_stream(device) if stream is None else _handle(stream)
            stream = stream or DEFAULT_STREAM
        else:
            # It holds what the arrays have lent, until the launch is queued.
            call = Call(device, None if stream is None else _handle(stream), self._locate)
            values, stream = kernel.signature.convert(arguments, call), call.stream
        shape = _dimensions("grid", grid) + _dimensions("block", block)
        if type(shared_bytes) is not int or not 0 <= shared_bytes <= kernel.shared_bytes:
            kernel.allow(shared_bytes)
        modes = asked and _modes(shape, *asked)
        address, count, _ = kernel.attributes(modes) if modes else _NO_ATTRIBUTES
        if self._on_capture:
            if stream != DEFAULT_STREAM and cuda.cuStreamIsCapturing(stream)[1]:
                self._on_capture()
            elif known is None:
                unload_those_let_go(cuda)
        # The driver copies the arguments, so a block of them is free again after the call.
        try:
            memory, config, table = packed = kernel.free.pop()
        except IndexError:
            memory, config, table = packed = kernel.new_block()
        kernel.pack(memory, 0, *shape, shared_bytes, stream, address, count, *values)
        (status,) = cuda.cuLaunchKernelEx(config, kernel.function, table, 0)
        kernel.free.append(packed)
        if status:
            raise refusal(kernel.on_device, status.name, shape, shared_bytes, modes)

    def _launch_without_context(self, grid: Any, block: Any, arguments: Any, *rest: Any) -> None:
        """A new thread has none. It borrows that of the arrays' GPU, and is left as it was."""
        cuda = self._cuda
        devices = (device_of(each, self._locate) for each in arguments)
        context = _primary_context(cuda, next((each for each in devices if each is not None), 0))
        checked(cuda.cuCtxPushCurrent, context)
        try:
            checked(cuda.cuCtxGetDevice)
            self.launch(grid, block, arguments, *rest)
        finally:
            cuda.cuCtxPopCurrent()


class _Kernel:
    """All that is worked out once for a kernel on one device."""

    def __init__(self, on_device: OnDevice, images: dict[str, Parameters | None]) -> None:
        self.on_device = on_device
        self._cuda, self._handle, device, self._label = on_device
        # The driver takes a kernel for a function, and then uses the current context.
        self.function = self._cuda.CUfunction(int(self._handle))
        self.signature = Signature(self._label, self._parameters(images))
        self._layout = struct.Struct(_CONFIG + "".join(self.signature.codes))
        self.pack = self._layout.pack_into
        self.free: list[tuple[Any, Any, int]] = []
        self.shared_bytes: int = on_device.attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")
        self._attributes: dict[Modes, tuple[int, int, Any]] = {}
        torch = sys.modules.get("torch")
        self.torch_stream: Any = getattr(
            getattr(torch, "_C", None), "_cuda_getCurrentRawStream", None
        )
        self.check_usual = self.torch_stream and self.signature.usual_checker(torch, device)

    def attributes(self, modes: Modes) -> tuple[int, int, Any]:
        known = self._attributes
        return known.get(modes) or known.setdefault(modes, attributes(self.on_device, modes))

    def _parameters(self, images: dict[str, Parameters | None]) -> Parameters:
        # The driver says which __CUDA_ARCH__ it runs. It prefers machine code, and then a suffix.
        number = str(self.on_device.attribute("PTX_VERSION"))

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
        count, kernel = _count("shared_bytes", shared_bytes, 0), self.on_device
        if count <= self.shared_bytes:
            return
        most = kernel.gpu_attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        most -= kernel.attribute("SHARED_SIZE_BYTES")
        if count > most:
            raise ValueError(
                f"shared_bytes is {count}, and this GPU has at most {most} for {self._label}"
            )
        kernel.set_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES", most)
        self.shared_bytes = most


def _modes(shape: tuple[int, ...], cluster: Any, cooperative: Any, programmatic: Any) -> Modes:
    if cluster is not None:
        cluster = _dimensions("cluster", cluster)
        if why := undivided(shape[:3], cluster):
            raise ValueError(why)
    return Modes(cluster, bool(cooperative), bool(programmatic))


@functools.cache
def _primary_context(cuda: Any, device: int) -> Any:
    return checked(cuda.cuDevicePrimaryCtxRetain, device)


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
    return int(checked(ask, kinds.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))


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
    if not least <= count < _LIMIT:
        raise ValueError(f"{name} takes numbers from {least} to 2**31 - 1, and got {count}")
    return count


def _dimensions(name: str, value: Any) -> tuple[int, ...]:
    if type(value) is int and 0 < value < _LIMIT:
        return value, 1, 1
    if type(value) is tuple and 0 < len(value) < 4:
        x, y, z = sides = (*value, 1, 1)[:3]
        are_ints = type(x) is type(y) is type(z) is int
        if are_ints and 0 < x < _LIMIT and 0 < y < _LIMIT and 0 < z < _LIMIT:
            return sides
    if not isinstance(value, (tuple, list)):
        return _count(name, value), 1, 1
    if not 0 < len(value) < 4:
        raise ValueError(f"{name} takes one to three numbers, and got {value!r}")
    return (*[_count(name, each) for each in value], 1, 1)[:3]
