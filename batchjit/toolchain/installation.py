"""Find NVIDIA's libraries and headers without loading them, and tell one build from another.

cuda-pathfinder is not used here: it finds a library only by loading it, always prefers the newest
major version, and takes as long to import as a build with nothing to do may take in all.
"""

import glob
import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator

import msgspec

from batchjit.errors import ConfigError
from batchjit.text import absolute
from batchjit.toolchain.nvcc import NvccFinder
from batchjit.toolchain.roots import toolkit_roots
from batchjit_workers.files import digest
from batchjit_workers.protocol import Abilities, Libraries

OLDEST = (12, 6)

# For each part: the file that shows it, and its wheel for CUDA 13 and for CUDA 12.
PARTS = {
    "nvrtc": ("lib/libnvrtc.so.{}", "nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12"),
    "nvjitlink": ("lib/libnvJitLink.so.{}", "nvidia-nvjitlink", "nvidia-nvjitlink-cu12"),
    "nvfatbin": ("lib/libnvfatbin.so.{}", "nvidia-nvfatbin", "nvidia-nvfatbin-cu12"),
    "cccl": ("include/cuda/std/version", "nvidia-cuda-cccl", "nvidia-cuda-cccl-cu12"),
    "cuda": ("include/cuda_fp16.h", "nvidia-cuda-runtime", "nvidia-cuda-runtime-cu12"),
    "crt": ("include/crt/host_defines.h", "nvidia-cuda-crt", "nvidia-cuda-nvcc-cu12"),
}


class Installation(msgspec.Struct, frozen=True):
    major: int
    libraries: Libraries
    # By alias, in search order.
    headers: dict[str, str]
    library_dirs: tuple[str, ...]
    # The version that was asked for, or else the major one that was found.
    wanted: str


class Toolchain(msgspec.Struct, frozen=True):
    installation: Installation
    abilities: Abilities
    # A digest of the libraries' bytes; their version numbers do not tell all builds apart.
    # In a first build they are hashed beside the compiles, and this waits for it.
    identity: Callable[[], str]
    nvccs: NvccFinder

    def versions(self) -> dict[str, str]:
        names = ("nvrtc", "nvjitlink", "nvfatbin")
        return {name: "{}.{}".format(*getattr(self.abilities, name)) for name in names}


def parse_cuda(text: str) -> str:
    if not re.fullmatch(r"1[23](\.\d+)?", text.strip()):
        raise ValueError(
            f'`{text}` is not a supported CUDA version; write 12, 13 or one like "13.0"'
        )
    return text.strip()


def _prefixes(major: int) -> Iterator[tuple[list[str], list[str]]]:
    """Library and header folders of one major version: wheels, then conda, then system toolkits."""
    for entry in filter(None, map(absolute, sys.path)):
        nvidia = os.path.join(entry, "nvidia")
        if os.path.isdir(nvidia):
            names = [
                name for name in sorted(os.listdir(nvidia)) if (name == "cu13") == (major > 12)
            ]
            yield [f"{nvidia}/{n}/lib" for n in names], [f"{nvidia}/{n}/include" for n in names]
    named, usual = toolkit_roots()
    machine = os.uname().machine
    for root in [*named, *usual]:
        libraries = [f"{root}/{name}" for name in ("lib64", "lib", f"lib/{machine}-linux-gnu")]
        shown_by = (f"libnvrtc.so.{major}", f"libcudart.so.{major}", f"libnvfatbin.so.{major}")
        if any(os.path.exists(f"{folder}/{name}") for folder in libraries for name in shown_by):
            targets = sorted(glob.glob(f"{glob.escape(root)}/targets/*"))
            includes = [f"{each}/include" for each in [*targets, root]]
            yield libraries + [f"{each}/lib" for each in targets], includes


def survey(cuda: str | None) -> tuple[int, dict[str, str], list[str], list[str]]:
    """The major version to use, the file of each part found, and its library and header folders."""
    if sys.platform != "linux":
        raise ConfigError("batchjit builds on Linux only; use WSL or a Linux container")
    for major in [int(cuda[:2])] if cuda else [13, 12]:
        prefixes = list(_prefixes(major))
        if cuda and "." in cuda:
            builtins = f"libnvrtc-builtins.so.{cuda}"
            prefixes.sort(key=lambda each: not _first(each[0], builtins))
        libraries = [folder for folders, _ in prefixes for folder in folders]
        headers = [
            each
            for _, folders in prefixes
            for folder in folders
            for each in (f"{folder}/cccl", folder)
        ]
        found = {
            part: path
            for part, (file, *_) in PARTS.items()
            for kind, _, name in [file.format(major).partition("/")]
            if (path := _first(libraries if kind == "lib" else headers, name))
        }
        if "nvrtc" in found:
            return major, found, libraries, headers
    return (int(cuda[:2]) if cuda else 13), {}, [], []


def _first(folders: list[str], name: str) -> str | None:
    return next(filter(os.path.exists, (f"{folder}/{name}" for folder in folders)), None)


def install_command(parts: list[str], version: str) -> str:
    major, _, minor = version.partition(".")
    wheels = {part: PARTS[part][1 if major == "13" else 2] for part in parts}
    if "cccl" in wheels and major == "13" and int(minor or 0) >= 3:
        # This wheel is numbered after CCCL (13.3.5.0.6 is CUDA 13.5's). cuda-toolkit knows which.
        wheels["cccl"] = "cuda-toolkit[cccl]"
    return "pip install " + " ".join(f"'{wheel}=={version}.*'" for wheel in wheels.values())


def find(cuda: str | None) -> Installation:
    major, found, library_dirs, header_dirs = survey(cuda)
    wanted = cuda or str(major)
    if missing := [part for part in ("nvrtc", "nvjitlink", "nvfatbin") if part not in found]:
        parts = missing if found else list(PARTS)
        raise ConfigError(
            f"CUDA {wanted} is not installed ({', '.join(missing)} not found);"
            f" run: {install_command(parts, wanted)}"
        )
    folder = os.path.dirname(os.path.realpath(found["nvrtc"]))
    builtins = sorted(glob.glob(f"{glob.escape(folder)}/libnvrtc-builtins.so.{major}.*"))
    have = ".".join(builtins[0].rpartition(".so.")[2].split(".")[:2]) if builtins else None
    if not have or (cuda and "." in cuda and have != cuda):
        problem = f"NVRTC is {have}, not {cuda}" if have else "NVRTC lacks its builtins library"
        raise ConfigError(f"{problem} (in {folder}); run: {install_command(list(PARTS), wanted)}")

    headers: dict[str, str] = {}
    for part in ("cccl", "cuda", "crt"):
        if part in found:
            place = found[part].removesuffix(PARTS[part][0].removeprefix("include"))
            headers[f"<{part}>"] = place
    # CUDA 12 has a folder for each wheel; CUDA 13's share one.
    if curand := _first(header_dirs, "curand_kernel.h"):
        headers["<curand>"] = os.path.dirname(curand)
    libraries = Libraries(found["nvrtc"], builtins[0], found["nvjitlink"], found["nvfatbin"])
    distinct = {place: alias for alias, place in reversed(headers.items())}
    headers = {alias: place for alias, place in headers.items() if distinct[place] == alias}
    return Installation(major, libraries, headers, tuple(library_dirs), wanted)


def fingerprint(libraries: Libraries) -> str:
    from concurrent.futures import ThreadPoolExecutor

    def of_file(path: str) -> bytes:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    with ThreadPoolExecutor() as threads:
        return digest(b"".join(threads.map(of_file, msgspec.structs.astuple(libraries))))


def signature(libraries: Libraries) -> str:
    """Changes whenever a library is replaced: nothing can rewrite a file and keep its ctime."""
    files = map(os.stat, msgspec.structs.astuple(libraries))
    return repr([(s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in files])
