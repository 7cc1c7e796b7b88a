"""A moving average on the GPU. The build writes the `kernels` package."""

from ctypes import c_int

from . import kernels


def average(stream, values, out, count, radius=1):
    """Smooth `count` floats into `out`. Both are cuda.core Buffers or device addresses."""
    from cuda.core import LaunchConfig, launch

    kernel = kernels.module("average", RADIUS=radius).kernel("average")
    config = LaunchConfig(grid=(count + 255) // 256, block=256)
    launch(stream, config, kernel, values, out, c_int(count))
