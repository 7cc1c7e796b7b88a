"""Build the tuning space for this GPU, check and time each variant, and print the fastest.

Needs CuPy.
"""

from pathlib import Path

import cupy
import numpy

import batchjit

N = 2048
REPEATS = 5


def main():
    library = batchjit.load(batchjit.build(Path(__file__).parent, arch="native").out)

    # Sums of small whole numbers are exact in any order, so every variant must give the same.
    left, right = numpy.random.default_rng(0).integers(-4, 5, (2, N, N)).astype("float32")
    a, b, expected = cupy.asarray(left), cupy.asarray(right), left @ right
    c = cupy.empty_like(a)
    start, end = cupy.cuda.Event(), cupy.cuda.Event()

    times = []
    for variant in library.variants("matmul"):
        module = library.module("matmul", **variant)
        size = {key: int(value) for key, value in variant.items()}
        grid = N // size["COLS"], N // size["ROWS"]
        block = (size["ROWS"] // size["OWN_ROWS"]) * (size["COLS"] // size["OWN_COLS"])
        name = " ".join(f"{key}={value}" for key, value in variant.items())

        c.fill(numpy.nan)
        module.launch("matmul", grid, block, a, b, c, N)
        if not numpy.array_equal(c.get(), expected):
            raise SystemExit(f"wrong result from {name}")

        start.record()
        for _ in range(REPEATS):
            module.launch("matmul", grid, block, a, b, c, N)
        end.record()
        end.synchronize()
        times.append((cupy.cuda.get_elapsed_time(start, end) / REPEATS, name))

    print(f"{len(times)} variants gave the right result. The fastest:")
    for milliseconds, name in sorted(times)[:5]:
        print(f"{milliseconds:7.3f} ms  {2 * N**3 / milliseconds / 1e9:5.1f} TFLOP/s  {name}")


if __name__ == "__main__":
    main()
