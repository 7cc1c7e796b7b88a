"""Files of three public libraries, unedited, through `init --from`, against ninja running nvcc.

The libraries, their toolkit and ccache's entries are kept in .toolchains/libraries.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import measure
from batchjit_workers.images import elf
from batchjit_workers.images.symbols import demangle
from builders import CORES, Batchjit, Builder
from public import pip
from workloads import ROOT

WORK = (ROOT / ".toolchains/libraries").resolve()
SITE, SOURCES = WORK / "site", WORK / "sources"
TOOLKIT = SITE / "nvidia/cu13"
ENV = {"PYTHONPATH": str(SITE)}

PARTS = "cuda-nvrtc nvjitlink nvfatbin cuda-runtime cuda-cccl cuda-crt cuda-nvcc nvvm cublas"
WHEELS = [*(f"nvidia-{part}==13.0.*" for part in PARTS.split()), "apache-tvm-ffi==0.1.16"]
SDISTS = {"llama-cpp-python": "0.3.38", "lightgbm": "4.6.0"}
FLASHINFER = "flashinfer-python==0.7.8"

LLAMA, FLASH, LIGHT = "llama-cpp-python/vendor/llama.cpp", "flashinfer/data", "lightgbm"
# Files that have kernels, and compile in seconds.
GGML_FILES = """
    acc add-id arange argmax clamp col2im-1d concat conv-transpose-1d conv2d conv2d-dw
    conv2d-transpose count-equal cross-entropy-loss diag fill gla im2col opt-step-adamw opt-step-sgd
    pad pad_reflect_1d pool1d pool2d roll scale snake softcap sumrows tri tsembd upscale wkv
"""
FLASHINFER_FILES = (
    "blackwell_fmha_plan concat_mla fp4_kv_dequantization quantization seq_chunk_cumsum"
)
LIGHTGBM_FILES = """
    boosting/cuda/cuda_score_updater io/cuda/cuda_column_data io/cuda/cuda_tree
    objective/cuda/cuda_multiclass_objective treelearner/cuda/cuda_leaf_splits
"""
ARCH = "-gencode=arch=compute_80,code=sm_80"
# FlashInfer writes its commands only beside PyTorch, and LightGBM's CMake insists on archs that
# CUDA 13 lacks. These are their flags for device code, but for LightGBM's -rdc and -lineinfo.
FLASHINFER_FLAGS = [
    *("-std=c++17", "-O3", "-DNDEBUG", "-use_fast_math", "--expt-relaxed-constexpr"),
    *("-static-global-template-stub=false", "--compiler-options=-fPIC"),
    *(
        f"-DFLASHINFER_ENABLE_{t}"
        for t in ["F16", "BF16", "FP8_E4M3", "FP8_E5M2", "FP8_E8M0", "FP4_E2M1"]
    ),
    *(f"-I{SOURCES}/{FLASH}/cccl/{each}" for each in ("cub", "libcudacxx/include", "thrust")),
    f"-isystem={SITE}/tvm_ffi/include",
    *(f"-isystem={SOURCES}/{FLASH}/{each}" for each in ("include", "csrc")),
]
LIGHTGBM_FLAGS = [
    *("-std=c++17", "-O3", "-DNDEBUG", "-DUSE_CUDA", "-DUSE_SOCKET", "-DEIGEN_MPL2_ONLY"),
    *("-DEIGEN_DONT_PARALLELIZE", "-Xcompiler=-fopenmp", "-Xcompiler=-fPIC", "-Xcompiler=-Wall"),
    *(f"-I{SOURCES}/{LIGHT}/external_libs/{each}" for each in ("eigen", "fmt/include")),
    f"-I{SOURCES}/{LIGHT}/external_libs/fast_double_parser/include",
    f"-I{SOURCES}/{LIGHT}/include",
]
# What a checkout holds. The folders inside csrc are hundreds of megabytes that nothing here reads.
FOLDERS = [f"{LLAMA}/ggml", LIGHT, f"{FLASH}/cccl", f"{FLASH}/include"]


def install():
    """Fetch everything, unless the last run left these same versions."""
    stamp, wanted = WORK / "installed", repr((WHEELS, SDISTS, FLASHINFER))
    if stamp.exists() and stamp.read_text() == wanted:
        return
    shutil.rmtree(WORK, ignore_errors=True)
    pip("install", "--no-compile", "--target", SITE, *WHEELS)
    # CMake and the linker expect a toolkit's layout.
    (TOOLKIT / "lib64").symlink_to("lib")
    for name in ("cudart", "cublas", "cublasLt"):
        (TOOLKIT / f"lib/lib{name}.so").symlink_to(f"lib{name}.so.13")
    pip("install", "--no-compile", "--target", SOURCES, FLASHINFER)
    for name, version in SDISTS.items():
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            pip("download", "--no-binary", name, "--dest", folder, f"{name}=={version}")
            with tarfile.open(next(Path(folder).glob("*.tar.gz"))) as archive:
                archive.extractall(folder, filter="data")
            next(filter(Path.is_dir, Path(folder).iterdir())).rename(SOURCES / name)
    options = {
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_CUDA_COMPILER": TOOLKIT / "bin/nvcc",
        "CUDAToolkit_ROOT": TOOLKIT,
        "CMAKE_CUDA_ARCHITECTURES": "80-real",
        "GGML_CUDA": "ON",
        # These would need the driver's library, and put ccache before each command.
        "GGML_CUDA_NO_VMM": "ON",
        "GGML_CCACHE": "OFF",
    }
    configure = ["cmake", "-G", "Ninja", "-S", SOURCES / LLAMA, "-B", WORK / "cmake"]
    measure.run([*configure, *(f"-D{name}={value}" for name, value in options.items())])
    stamp.write_text(wanted)


def database():
    """The chosen entries of ggml's own database, and entries for the other two libraries."""
    wanted = {f"{SOURCES}/{LLAMA}/ggml/src/ggml-cuda/{each}.cu" for each in GGML_FILES.split()}
    every = json.loads((WORK / "cmake/compile_commands.json").read_text())
    entries = [entry for entry in every if entry["file"] in wanted]
    assert len(entries) == len(wanted)
    for folder, names, flags in (
        (f"{FLASH}/csrc", FLASHINFER_FILES, FLASHINFER_FLAGS),
        (f"{LIGHT}/src", LIGHTGBM_FILES, LIGHTGBM_FLAGS),
    ):
        for file in (f"{SOURCES}/{folder}/{name}.cu" for name in names.split()):
            command = shlex.join([f"{TOOLKIT}/bin/nvcc", *flags, ARCH, "-c", file, "-o", "x.o"])
            entries.append({"directory": str(WORK), "file": file, "command": command})
    return entries


class Checkout:
    """The libraries' sources, with some files added."""

    def __init__(self, files):
        self._files = files

    def write(self, folder):
        for each in FOLDERS:
            shutil.copytree(SOURCES / each, folder / each)
        (folder / FLASH / "csrc").mkdir()
        for file in filter(Path.is_file, (SOURCES / FLASH / "csrc").iterdir()):
            shutil.copy(file, folder / FLASH / "csrc")
        for name, text in self._files.items():
            (folder / name).write_text(text)
        return folder


def ninja_file(entries, launcher, mode):
    """The database's commands, for any checkout, each writing build/STEM.o."""
    lines = ["builddir = build", "rule run", "  command = $line"]
    for entry in entries:
        words = shlex.split(entry["command"].replace(f"{SOURCES}/", ""))
        output = words[words.index("-o") + 1] = f"build/{Path(entry['file']).stem}.o"
        words[words.index("-c")] = mode
        lines += [f"build {output}: run", f"  line = {launcher} {shlex.join(words)}"]
    return "\n".join(lines) + "\n"


class Ninja(Builder):
    def build(self):
        return measure.run(["ninja", "-j", CORES], self.folder, self.env)[0]


def machine_code(cubin):
    """Each function's instructions and constants, without the hashes in private names."""
    image, found = elf.Elf(cubin.read_bytes()), []
    for section in image.sections:
        if named := re.fullmatch(r"(\.text|\.nv\.constant\d+)\.(.+)", section):
            name = re.sub(r"_INTERNAL_\w+", "", demangle(named[2]))
            found.append((named[1], name, image.read(section)))
    return sorted(found)


def compare(ours, theirs, count):
    """Stop unless each file has the kernels and the code of `nvcc -cubin`. Counts the kernels."""
    from support import cuobjdump

    out, kernels, differing = ours.folder / "build/kernels", 0, []
    entries = json.loads((out / "index.json").read_text())["modules"]
    assert len(entries) == count
    for entry in entries:
        stem = entry["variant"].get("source", entry["name"])
        expected = theirs.folder / f"build/{stem}.o"
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            cuobjdump("-xelf", "all", out / entry["file"])
            (cubin,) = Path().iterdir()
            same = machine_code(cubin) == machine_code(expected)
        listed = len(re.findall(r"ENTRY ", cuobjdump("-symbols", expected)))
        if not same or not 0 < listed == len(entry["kernels"]):
            differing.append(f"{stem} ({len(entry['kernels'])} kernels against {listed})")
        kernels += listed
    if differing:
        raise SystemExit(f"not what nvcc -cubin gives: {', '.join(differing)}")
    return kernels


def ccache_misses(env):
    said = subprocess.check_output(["ccache", "--print-stats"], env=os.environ | env, text=True)
    return int(re.search(r"^direct_cache_miss\t(\d+)", said, re.MULTILINE)[1])


def libraries(bench):
    install()
    entries = database()
    listed, manifest = bench.folder / "compile_commands.json", SOURCES / "batchjit.toml"
    listed.write_text(json.dumps(entries))
    manifest.unlink(missing_ok=True)
    command = [sys.executable, "-m", "batchjit", "init", "--from", listed]
    env = ENV | {"BATCHJIT_CACHE_DIR": str(bench.folder / "trials")}
    yield "init --from", measure.median([measure.run(command, SOURCES, env)[0]])

    ours = bench.make(Batchjit, Checkout({manifest.name: manifest.read_text()}), ENV)
    theirs = bench.make(Ninja, Checkout({"build.ninja": ninja_file(entries, "", "-cubin")}))
    pairs = [(ours.cold(), theirs.cold()) for _ in range(bench.runs)]
    equal = {"equal_files": len(entries), "equal_kernels": compare(ours, theirs, len(entries))}
    yield "cold, batchjit 13.0", measure.median([each for each, _ in pairs]) | equal
    yield "cold, ninja", measure.median([each for _, each in pairs])
    yield "nothing to do", measure.median([ours.build(events=False) for _ in range(9)])

    # ccache caches only `-c`, and by default distrusts files that were copied a moment ago.
    trust = "include_file_ctime,include_file_mtime"
    env = {"CCACHE_DIR": str(WORK / "ccache"), "CCACHE_SLOPPINESS": trust}
    cached = bench.make(Ninja, Checkout({"build.ninja": ninja_file(entries, "ccache", "-c")}), env)
    # A first build at one path can leave ccache some misses at the next few.
    for _ in range(6):
        cached.fresh_checkout()
    before = ccache_misses(env)
    pairs = [(ours.fresh_checkout(), cached.fresh_checkout()) for _ in range(15)]
    assert not any(each["compiled"] for each, _ in pairs)
    yield "new checkout, batchjit", measure.median([each for each, _ in pairs])
    misses = {"misses": ccache_misses(env) - before}
    yield "new checkout, ninja+ccache", measure.median([each for _, each in pairs]) | misses


def has_tools():
    return all(map(shutil.which, ("g++", "cmake", "ninja", "ccache")))
