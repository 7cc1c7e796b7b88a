"""The time that Python spends on a launch of three arrays and two scalars."""

import statistics
import time

import cupy
import numpy as np
import torch

import batchjit

SOURCE = """
extern "C" __global__ void axpy(const float* x, const float* y, float* out, float a, int n) {
  if (threadIdx.x < n) out[threadIdx.x] = a * x[threadIdx.x] + y[threadIdx.x];
}
"""
# Few enough that the driver's queue never fills, which would time the GPU.
LAUNCHES = 500


def microseconds(launch):
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(LAUNCHES):
        launch()
    return (time.perf_counter() - started) / LAUNCHES * 1e6


def compare(folder):
    (folder / "batchjit.toml").write_text(f"name = 'launch'\n[modules.k]\ncode = '''{SOURCE}'''")
    module = batchjit.load(batchjit.build(folder, arch="native", no_cache=True).out).module("k")
    raw = cupy.RawKernel(SOURCE, "axpy")
    a, b, c = cupy.ones((3, 32), "float32")
    x, y, z = torch.ones(3, 32, device="cuda")
    # CuPy's scalars are made ahead, which is its best case.
    factor, count = np.float32(2), np.int32(32)
    ways = {
        "RawKernel": lambda: raw((1,), (32,), (a, b, c, factor, count)),
        "PyTorch tensors": lambda: module.launch("axpy", 1, 32, x, y, z, 2.0, 32),
        "CuPy arrays": lambda: module.launch("axpy", 1, 32, a, b, c, 2.0, 32),
        "PyTorch tensors, tuples": lambda: module.launch("axpy", (1,), (32,), x, y, z, 2.0, 32),
    }
    rounds = [[microseconds(each) for each in ways.values()] for _ in range(41)]
    theirs, *ours = map(statistics.median, zip(*rounds, strict=True))
    for label, taken in zip(list(ways)[1:], ours, strict=True):
        figures = {"batchjit_us": taken, "raw_kernel_us": theirs, "ratio": taken / theirs}
        yield label, {key: round(value, 2) for key, value in figures.items()}
