# From batchjit. A build replaces its copies of this file, so do not edit those.
"""Clusters, cooperative and programmatic launches: their attributes, and why one is refused."""

from __future__ import annotations

import ctypes
import math
import struct
from typing import Any, NamedTuple

from ._gpus import checked

# A CUlaunchAttribute: its id, and a value of which we use up to three numbers.
_ATTRIBUTE = struct.Struct("=I4x3I52x")
_COOPERATIVE, _CLUSTER_DIMENSION, _PROGRAMMATIC_STREAM_SERIALIZATION = 2, 4, 6
_HOPPER = 9
# A larger cluster needs the kernel's consent.
_PORTABLE_CLUSTER = 8
_SINGLE = (1, 1, 1)


class Modes(NamedTuple):
    cluster: tuple[int, ...] | None
    cooperative: bool
    programmatic: bool


class OnDevice(NamedTuple):
    """A kernel, as the driver knows it on one device."""

    cuda: Any
    handle: Any
    device: int
    label: str

    def attribute(self, name: str) -> Any:
        kind = getattr(self.cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return checked(self.cuda.cuKernelGetAttribute, kind, self.handle, self.device)

    def set_attribute(self, name: str, value: int) -> None:
        kind = getattr(self.cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        checked(self.cuda.cuKernelSetAttribute, kind, value, self.handle, self.device)

    def gpu_attribute(self, name: str) -> Any:
        kind = getattr(self.cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return checked(self.cuda.cuDeviceGetAttribute, kind, self.device)

    def declared_cluster(self) -> tuple[int, ...] | None:
        """That of `__cluster_dims__`."""
        if not self.gpu_attribute("CLUSTER_LAUNCH"):
            return None
        sides = [
            self.attribute(f"REQUIRED_CLUSTER_{each}") for each in ("WIDTH", "HEIGHT", "DEPTH")
        ]
        return tuple(sides) if all(sides) else None

    def lacking(self, keyword: str, need: str) -> ValueError:
        major, minor = (
            self.gpu_attribute(f"COMPUTE_CAPABILITY_{each}") for each in ("MAJOR", "MINOR")
        )
        return ValueError(
            f"`{keyword}` needs {need}, and GPU {self.device} (sm_{major}{minor}) is not one;"
            f" launch {self.label} without it"
        )


def attributes(kernel: OnDevice, modes: Modes) -> tuple[int, int, Any]:
    """Their address and their number, and the memory that holds them."""
    chosen = []
    if modes.cluster and kernel.gpu_attribute("CLUSTER_LAUNCH"):
        _allow_cluster(kernel, modes.cluster)
        chosen.append((_CLUSTER_DIMENSION, *modes.cluster))
    elif modes.cluster not in (None, _SINGLE):
        raise kernel.lacking("cluster", "a GPU with thread block clusters, such as sm_90")
    if modes.cooperative:
        if not kernel.gpu_attribute("COOPERATIVE_LAUNCH"):
            raise kernel.lacking("cooperative", "a GPU that allows cooperative launches")
        chosen.append((_COOPERATIVE, 1, 0, 0))
    if modes.programmatic:
        if kernel.gpu_attribute("COMPUTE_CAPABILITY_MAJOR") < _HOPPER:
            raise kernel.lacking("programmatic", "a GPU of sm_90 or newer")
        chosen.append((_PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0))
    memory = ctypes.create_string_buffer(b"".join(_ATTRIBUTE.pack(*each) for each in chosen))
    return ctypes.addressof(memory), len(chosen), memory


def _allow_cluster(kernel: OnDevice, cluster: tuple[int, ...]) -> None:
    declared = kernel.declared_cluster()
    if declared not in (None, cluster):
        raise ValueError(
            f"cluster is {cluster}, and {kernel.label} has __cluster_dims__{declared}; leave"
            " `cluster` out"
        )
    if math.prod(cluster) > _PORTABLE_CLUSTER:
        kernel.set_attribute("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)


def undivided(grid: tuple[int, ...], cluster: tuple[int, ...]) -> str | None:
    if not (grid[0] % cluster[0] or grid[1] % cluster[1] or grid[2] % cluster[2]):
        return None
    rounded = tuple(-(-blocks // side) * side for blocks, side in zip(grid, cluster))  # noqa: B905
    return (
        f"the cluster {cluster} does not divide the grid {grid}, which counts blocks;"
        f" round that up to {rounded}"
    )


def refusal(
    kernel: OnDevice, said: str, shape: tuple[int, ...], shared_bytes: int, modes: Modes | None
) -> Exception:
    """Why the driver did not launch a grid and a block, as far as that can be told."""
    grid, threads = shape[:3], math.prod(shape[3:])
    text = f"cannot launch {kernel.label} with grid {grid} and block {shape[3:]}"
    if said == "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE":
        ask, function = kernel.cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor, int(kernel.handle)
        each = checked(ask, kernel.cuda.CUfunction(function), threads, shared_bytes)
        return ValueError(
            f"{text}: all blocks of a cooperative launch must run at once, and this GPU has room"
            f" for at most {each * kernel.gpu_attribute('MULTIPROCESSOR_COUNT')}; use fewer"
        )
    text += f": the driver said {said}"
    if said == "CUDA_ERROR_INVALID_CLUSTER_SIZE":
        cluster = (modes and modes.cluster) or kernel.declared_cluster()
        why = cluster and (undivided(grid, cluster) or f"a cluster of {cluster} is too large here")
        text += f"; {why or 'this kernel needs `cluster`'}"
    if said in ("CUDA_ERROR_INVALID_VALUE", "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"):
        most = kernel.attribute("MAX_THREADS_PER_BLOCK")
        if threads > most:
            text += f"; a block of this kernel has at most {most} threads"
    return RuntimeError(text)
