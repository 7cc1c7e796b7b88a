"""Compile DeepGEMM's BF16 kernel from a string, launch it, and hold it against PyTorch."""

import time

import torch
from cuda.bindings import driver

import batchjit
import public
from workloads import kernel

ROWS, COLUMNS, DEPTH = 4096, 4096, 7168
TILE, TILE_DEPTH, STAGES, THREADS = 128, 64, 4, 128 + 256
# A tile of the result, each stage's two tiles, and each stage's two barriers.
SHARED_BYTES = 2 * TILE * TILE + STAGES * (2 * 2 * TILE * TILE_DEPTH + 2 * 8)


def instantiation(multicast, blocks):
    major, shapes = (
        "cute::UMMA::Major::K",
        f"0, {COLUMNS}, {DEPTH}, 1, {TILE}, {TILE}, {TILE_DEPTH}",
    )
    rest = f"{STAGES}, 128, 256, {multicast}, false, {blocks}, deep_gemm::GemmType::Normal, false"
    arguments = f"{major}, {major}, {shapes}, 128, 128, 128, {rest}, cutlass::bfloat16_t"
    return f"deep_gemm::sm90_bf16_gemm_impl<{arguments}>"


def tensor_map(matrix):
    """Tiles of 128 rows and 128 bytes, swizzled."""
    rows, columns = matrix.shape
    status, made = driver.cuTensorMapEncodeTiled(
        driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        2,
        matrix.data_ptr(),
        [driver.cuuint64_t(columns), driver.cuuint64_t(rows)],
        [driver.cuuint64_t(2 * columns)],
        [driver.cuuint32_t(TILE_DEPTH), driver.cuuint32_t(TILE)],
        [driver.cuuint32_t(1)] * 2,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    assert not status, status
    return made


def compare(folder):
    workload = public.deepgemm()
    defaults = {key: getattr(workload, key) for key in ("archs", "include_dirs", "options", "std")}
    library = batchjit.jit({"name": "deepgemm", "defaults": defaults}, cache_dir=folder / "cache")
    a, b = (torch.randn(n, DEPTH, device="cuda", dtype=torch.bfloat16) for n in (ROWS, COLUMNS))
    expected, blocks = a @ b.T, torch.cuda.get_device_properties().multi_processor_count
    for multicast in (1, 2):
        name, started = instantiation(multicast, blocks), time.perf_counter()
        module = library.compile(kernel("deepgemm_bf16").read_text(), kernels=[name])
        seconds, out = time.perf_counter() - started, torch.zeros_like(expected)
        arguments = None, ROWS, COLUMNS, DEPTH, *map(tensor_map, (a, b, out))
        modes = {"shared_bytes": SHARED_BYTES, "cluster": multicast, "programmatic": True}
        module.launch(name, blocks, THREADS, *arguments, **modes)
        torch.testing.assert_close(out, expected, atol=0.05, rtol=0.016)
        difference = (out - expected).abs().max().item()
        yield (
            f"clusters of {multicast}",
            {"compile_seconds": round(seconds, 2), "most_apart": difference},
        )
