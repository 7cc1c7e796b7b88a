"""Find nvcc and its host compiler, and tell one build of them from another."""

import functools
import glob
import hashlib
import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from batchjit.errors import ConfigError
from batchjit.text import absolute
from batchjit.toolchain.roots import toolkit_roots
from batchjit_workers.files import digest, plain_environment
from batchjit_workers.protocol import Nvcc

_HOST_FIX = "install g++ (on Debian or Ubuntu: apt install g++), or name a GCC with -ccbin"
# The version of a stored `IdentifiedNvcc`.
_FORMAT = 1, "nvcc-1"

T = TypeVar("T")


class IdentifiedNvcc(NamedTuple):
    programs: Nvcc
    version: tuple[int, int]
    host_version: str
    # A digest of the bytes of `files`, and of what the host compiler says of itself.
    identity: str
    files: tuple[str, ...]
    # Of the files as they were hashed. Empty if they were too new to tell.
    stamps: str


class Notes(Protocol):
    """The part of the cache that remembers what is known of a compiler."""

    def load(self, kind: str, key: str, decoder: msgspec.msgpack.Decoder[T]) -> T | None: ...

    def save(self, kind: str, key: str, value: object) -> None: ...


class NvccFinder:
    def __init__(self, cuda: str, notes: Notes) -> None:
        self._cuda, self._notes = cuda, notes
        self._known: dict[str, IdentifiedNvcc] = {}
        self._by_host: dict[str | None, IdentifiedNvcc] = {}

    def look_again(self) -> None:
        """For a new pass. Finding nvcc starts its host compiler, so all its modules share that."""
        self._by_host = {}

    def find(self, named_host: str | None) -> IdentifiedNvcc:
        """With the host compiler that -ccbin names, if any. Raises ConfigError."""
        by_host = self._by_host
        if named_host not in by_host:
            program, version = locate(self._cuda)
            host = host_compiler(named_host, program)
            by_host[named_host] = self.identified(program, version, host)
        return by_host[named_host]

    def identified(self, program: str, version: tuple[int, int], host: str) -> IdentifiedNvcc:
        """Hash nvcc and its host compiler, unless that was done for these very files before."""
        # A wrapper such as ccache may lead to another compiler tomorrow.
        facts = *_FORMAT, stamps([program, host]), preprocessor_of(host)
        key, decoder = (
            digest(msgspec.msgpack.encode(facts)),
            msgspec.msgpack.Decoder(IdentifiedNvcc),
        )
        known = self._known.get(key) or self._notes.load("toolchain", key, decoder)
        if not known or known.stamps != stamps(known.files):
            known = identify(program, version, host)
            self._notes.save("toolchain", key, known)
        self._known[key] = known
        return known


def locate(cuda: str) -> tuple[str, tuple[int, int]]:
    """The path and version of the first nvcc of a version such as 13 or 13.0."""
    others = []
    for program in dict.fromkeys(map(os.path.realpath, candidates("nvcc"))):
        # Without this file it is a script that leads to another one, or a part of a toolkit.
        if os.path.exists(f"{program}.profile") and (found := version_of(program)):
            if cuda in (str(found[0]), "{}.{}".format(*found)):
                return program, found
            others.append("{} is {}.{}".format(program, *found))
    seen = f" ({', '.join(others)})" if others else ""
    raise ConfigError(f"nvcc {cuda} is not installed{seen}; {install_advice(cuda)}")


def install_advice(cuda: str) -> str:
    if cuda.startswith("12"):
        return (
            "CUDA 12's wheels have none, so install a toolkit and set CUDA_HOME, or run:"
            f" conda install -c conda-forge 'cuda-nvcc={cuda}'"
        )
    wheels = ("nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt")
    return "run: pip install " + " ".join(f"'{wheel}=={cuda}.*'" for wheel in wheels)


def candidates(name: str) -> Iterator[str]:
    """Where one of the toolkit's programs may be."""
    for entry in filter(None, map(absolute, sys.path)):
        yield f"{entry}/nvidia/cu13/bin/{name}"
    named, usual = toolkit_roots()
    yield from (f"{root}/bin/{name}" for root in named)
    yield from filter(None, [shutil.which(name)])
    yield from (f"{root}/bin/{name}" for root in [*usual, "/usr/lib/nvidia-cuda-toolkit"])


def version_of(program: str) -> tuple[int, int] | None:
    return _version(program, stamps([program]))


@functools.cache
def _version(program: str, _stamps: str) -> tuple[int, int] | None:
    found = re.search(r"release (\d+)\.(\d+)", _output(program, "--version"))
    return (int(found[1]), int(found[2])) if found else None


def _output(*command: str) -> str:
    """What a program prints, or nothing if it fails."""
    # Most builds have no nvcc module, and this takes a tenth of one that has nothing to do.
    import subprocess

    try:
        return subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            env=plain_environment(),
            cwd="/",
            errors="replace",
        )
    except (OSError, subprocess.CalledProcessError):
        return ""


def root_of(program: str) -> str:
    return os.path.dirname(os.path.dirname(program))


def host_compiler(named: str | None, program: str) -> str:
    """The one that this nvcc would run. `named` is a program or its folder, as -ccbin takes it."""
    folder = named if named and os.path.isdir(named) else None
    names = [named] if named and not folder else ["gcc", "g++"]
    # nvcc puts its own folder first on PATH. Debian and Ubuntu keep a GCC there that it supports.
    path = folder or os.pathsep.join([os.path.dirname(program), *os.get_exec_path()])
    for name in names:
        if found := shutil.which(name, path=path):
            return os.path.abspath(found)
    raise ConfigError(f"nvcc needs a host C++ compiler, and {named or 'gcc'} is none; {_HOST_FIX}")


def preprocessor_of(host: str) -> str:
    return _output(host, "-print-prog-name=cc1plus")


def stamps(paths: Iterable[str]) -> str:
    """Changes whenever one of the files is replaced."""
    found = []
    for path in paths:
        s = os.stat(path) if os.path.exists(path) else None
        found.append((path, s and (s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)))
    return repr(found)


def identify(program: str, version: tuple[int, int], host: str) -> IdentifiedNvcc:
    from concurrent.futures import ThreadPoolExecutor

    # This lists the compiler's version, its target, its include folders and its macros.
    said = _output(host, "-E", "-dM", "-v", "-x", "c++", os.devnull)
    preprocessor = re.search(r"^ (/.*/cc1plus) -E", said, re.MULTILINE)
    if not preprocessor:
        problem = "is not GCC, whose reads the cache can follow" if said else "cannot compile C++"
        raise ConfigError(f"nvcc's host compiler {host} {problem}; {_HOST_FIX}")
    root = glob.escape(root_of(program))
    inner = [
        found
        for part in ("bin/cicc", "libdevice/libdevice.10.bc")
        for folder in (f"{root}/nvvm", f"{root}/targets/*/nvvm", root)
        for found in glob.glob(f"{folder}/{part}")[:1]
    ]
    ptxas = shutil.which("ptxas", path=os.path.dirname(program)) or shutil.which("ptxas")
    if not ptxas or not any(each.endswith("cicc") for each in inner):
        fix = install_advice("{}.{}".format(*version))
        raise ConfigError(f"{program} lacks its {'cicc' if ptxas else 'ptxas'}; {fix}")
    files = (program, f"{program}.profile", ptxas, *inner, host, preprocessor[1])

    def of_file(path: str) -> bytes:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    before = stamps(files)
    # A file that changed within the clock's resolution could change again unseen.
    settled = time.time() - max(os.stat(path).st_ctime for path in files) > 2
    with ThreadPoolExecutor() as threads:
        digests = threads.map(of_file, files)
        takes_seed = "--frandom-seed" in _output(program, "--help")
    facts = re.findall(r"^(?:#define .*| /\S+)$", said, re.MULTILINE)
    host_version = re.search(r'#define __VERSION__ "([\d.]*)', said)
    return IdentifiedNvcc(
        programs=Nvcc(program, host, takes_seed),
        version=version,
        host_version=host_version[1] if host_version else "",
        identity=digest(msgspec.msgpack.encode((list(digests), sorted(facts)))),
        files=files,
        stamps=before if settled else "",
    )
