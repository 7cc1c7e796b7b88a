"""The demo's kernels on a GPU, as batchjit builds them and as nvcc does."""

import statistics
import subprocess

import cupy
import numpy as np

import batchjit
from workloads import ROOT

DEMO = ROOT / "configs/demo"
COUNT = 1 << 26
SIDE = 2048


def launches():
    """For each kernel: its module, variant, name, grid, block and arguments."""
    floats, ints = cupy.ones((2, COUNT), "float32"), cupy.ones((2, COUNT), "int32")
    halves, count, side = cupy.zeros((2, COUNT), "float16"), np.int32(COUNT), np.int32(SIDE)
    wide = (4096,), (256,)
    yield "reduce", {"ELEM": "float", "THREADS": 256}, "sum", *wide, (*floats, count)
    yield "scan", {"THREADS": 256, "PER_THREAD": 4}, "scan_rows", (COUNT // 1024,), (256,), (*ints,)
    yield "stencil", {"ELEM": "float", "RADIUS": 3}, "smooth", *wide, (*floats, count)
    yield "elementwise", {}, "axpy<__half>", *wide, (np.float32(2), *halves, count)
    yield "elementwise", {}, "gelu<__half>", *wide, (*halves, count)
    yield "matmul", {}, "matmul", (SIDE // 16,) * 2, (32,), (*halves, floats[0], side, side)


def seconds(kernel, *launch):
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    start.record()
    for _ in range(20):
        kernel(*launch)
    end.record()
    end.synchronize()
    return cupy.cuda.get_elapsed_time(start, end) / 20_000


def compare(folder):
    library = batchjit.load(
        batchjit.build(DEMO, out=folder / "demo", arch="native", no_cache=True).out
    )
    for name, variant, kernel, *launch in launches():
        module, source = library.module(name, **variant), folder / f"{name}.cu"
        # Taking its address makes nvcc instantiate a template.
        source.write_text((DEMO / f"src/{name}.cu").read_text() + f"auto* kept = &{kernel};\n")
        macros = [f"-D{key}={value}" for key, value in variant.items()]
        command = ["nvcc", "-std=c++17", "-arch=native", "-cubin", f"-I{DEMO}/include", *macros]
        subprocess.run([*command, source, "-o", folder / "nvcc.cubin"], check=True)
        both = [
            cupy.RawModule(path=str(path)).get_function(module.symbol(kernel))
            for path in (
                module.path,
                (folder / "nvcc.cubin").rename(folder / f"{module.symbol(kernel)}.cubin"),
            )
        ]
        rounds = [[seconds(each, *launch) for each in both] for _ in range(15)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        figures = {"batchjit_us": ours * 1e6, "nvcc_us": theirs * 1e6, "ratio": ours / theirs}
        yield kernel, {key: round(value, 3) for key, value in figures.items()}
