# From batchjit. A build replaces its copies of this file, so do not edit those.
"""The driver, its GPUs, and which images they can load."""

from __future__ import annotations

import functools
import threading
from typing import Any

from ._index import LoadError

# NVIDIA promises no binary compatibility to or from these.
_TEGRA = {53, 62, 72, 87, 88, 101}
# PTX X.Y came with CUDA (X + 4).Y, but for these: CUDA 12.6 brought no new version.
_PTX_OUT_OF_STEP = {(8, 6): (12, 7), (8, 7): (12, 8), (8, 8): (12, 9)}


def fits(arch: str, gpu: int) -> bool:
    kind, _, rest = arch.partition("_")
    number = int(rest.rstrip("af"))
    if kind == "lto" or number > gpu or (rest.endswith("a") and number != gpu):
        return False
    if number == gpu or (kind == "compute" and rest.isdigit()):
        return True
    return number // 10 == gpu // 10 and not {number, gpu} & _TEGRA


def too_new(cuda: Any, image: dict[str, Any]) -> bool:
    major, minor = map(int, image.get("ptx_version", "0.0").split("."))
    major, minor = _PTX_OUT_OF_STEP.get((major, minor), (major + 4, minor))
    return bool(major * 1000 + minor * 10 > cuda.cuDriverGetVersion()[1])


# cuda.core swaps its own module while it is imported, and a second thread would see half of it.
_IMPORTING = threading.Lock()


@functools.cache
def driver() -> Any:
    try:
        with _IMPORTING:
            from cuda.bindings import driver as cuda
            from cuda.core import ObjectCode  # noqa: F401
    except ImportError as error:
        raise LoadError(
            f"loading onto a GPU needs cuda.core 0.5 or newer ({error});"
            " run: pip install 'cuda-core[cu13]', or [cu12] for a CUDA 12 driver"
        ) from None
    try:
        (status,) = cuda.cuInit(0)
    except Exception as error:  # Its class differs between releases of cuda-bindings.
        raise LoadError("no NVIDIA driver was found; check that nvidia-smi works") from error
    if status:
        raise LoadError(f"no GPU can be used ({status.name}); check that nvidia-smi works")
    return cuda


def checked(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status:
        raise RuntimeError(f"{function.__name__} failed: the driver said {status.name}")
    return results[0] if results else None


def current_device(cuda: Any) -> int | None:
    status, device = cuda.cuCtxGetDevice()
    return None if status else int(device)


def gpus_of(cuda: Any, device: int | None) -> list[tuple[str, int]]:
    """The name and arch number of one device, or of all."""
    kinds, found = cuda.CUdevice_attribute, []
    for each in range(cuda.cuDeviceGetCount()[1]) if device is None else [device]:
        major = cuda.cuDeviceGetAttribute(kinds.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, each)
        minor = cuda.cuDeviceGetAttribute(kinds.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, each)
        name = cuda.cuDeviceGetName(256, each)[1].partition(b"\0")[0].decode(errors="replace")
        found.append((name, major[1] * 10 + minor[1]))
    return found
