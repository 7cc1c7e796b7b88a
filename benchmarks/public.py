"""Other people's kernels, unedited and from PyPI. They are kept in .toolchains/public."""

import fnmatch
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from workloads import ROOT, Module, Workload, kernel

FOLDER = (ROOT / ".toolchains/public").resolve()


def pip(verb, *arguments):
    command = [sys.executable, "-m", "pip", verb, "--quiet", "--no-deps", *arguments]
    subprocess.run(command, check=True)


def unpacked(name, version, pattern, *, sdist=False):
    """The folder that holds those of a package's files which match the pattern."""
    target = FOLDER / f"{name}-{version}"
    if target.exists():
        return target
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        pip("download", *["--no-binary", name] * sdist, "--dest", folder, f"{name}=={version}")
        (file,) = Path(folder).iterdir()
        if sdist:
            with tarfile.open(file) as archive:
                members = [each for each in archive if fnmatch.fnmatch(each.name, pattern)]
                archive.extractall(f"{folder}/files", members, filter="data")
        else:
            with zipfile.ZipFile(file) as archive:
                archive.extractall(f"{folder}/files", fnmatch.filter(archive.namelist(), pattern))
        Path(folder, "files").rename(target)
    return target


def _deepgemm(source, template, arguments):
    """Twelve instantiations of one kernel: four layer shapes, each with three tile widths."""
    include = unpacked("sgl-deep-gemm", "0.2.5", "deep_gemm/include/*") / "deep_gemm/include"
    matrix = {"N": [4096, 7168], "K": [2048, 7168], "TILE_N": [64, 96, 128]}
    name = f"deep_gemm::{template}<{arguments}, cutlass::bfloat16_t>"
    return Workload(
        [Module(kernel(source), matrix, [name], macros=False)],
        ("sm_90a",),
        (str(include),),
        ("-default-device", "--device-int128", "-w"),
        std="c++20",
    )


# The tile's swizzles and stages, the threads, the multicast, the GPU's SMs and the kind of GEMM.
_HOPPER = "128, 128, 64, 4, 128, 256, 1, false, 132, deep_gemm::GemmType::Normal"
_K_MAJOR = "cute::UMMA::Major::K"


def deepgemm():
    arguments = f"{_K_MAJOR}, {_K_MAJOR}, 0, {{N}}, {{K}}, 1, 128, {{TILE_N}}, 64, {_HOPPER}, false"
    return _deepgemm("deepgemm_bf16", "sm90_bf16_gemm_impl", arguments)


def deepgemm_fp8():
    arguments = f"{_K_MAJOR}, 0, {{N}}, {{K}}, 1, 128, {{TILE_N}}, 128, {_HOPPER}"
    return _deepgemm("deepgemm_fp8", "sm90_fp8_gemm_1d2d_impl", arguments)


def flashinfer():
    """One family of its generated "cake" kernels, each a file with device code only."""
    pattern = "flashinfer/data/csrc/cake_tinygemm2_wgmma/*_kernel.cu"
    sources = sorted(unpacked("flashinfer-python", "0.7.8", pattern).glob(pattern))
    return Workload([Module(sources)], ("sm_90a",), options=("--use_fast_math", "-w"))


def convolution():
    """The corner of Kernel Tuner's classic space whose variants compile in about a second."""
    pattern = "*/test/convolution.cu"
    (source,) = unpacked("kernel-tuner", "1.5.0", pattern, sdist=True).glob(pattern)
    matrix = {
        "block_size_x": [16, 32, 64],
        "block_size_y": [4, 8],
        "tile_size_x": [1, 2],
        "tile_size_y": [1, 2],
        "read_only": [0, 1],
    }
    return Workload([Module(source, matrix)], ("sm_80",))
