"""Scale a vector on the GPU. The build writes the `kernels` package."""

from ctypes import c_double, c_int

from . import kernels


def scale(stream, values, count, factor, element="float"):
    """Multiply `count` values in place. `values` is a cuda.core Buffer or a device address."""
    from cuda.core import LaunchConfig, launch

    kernel = kernels.module("scale").kernel(f"scale<{element}>")
    config = LaunchConfig(grid=(count + 255) // 256, block=256)
    launch(stream, config, kernel, values, c_double(factor), c_int(count))
