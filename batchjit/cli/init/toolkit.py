"""The toolkit that the manifest will build with, and how it compares with the old build's."""

import contextlib
import glob
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence

from batchjit import options
from batchjit.cli.init.notes import Notes
from batchjit.errors import ConfigError
from batchjit.plan import nvcc_options
from batchjit.toolchain import installation, nvcc
from batchjit_workers.files import read_file

_RELEASE = re.compile(rb"release (\d+)\.(\d+)|#define CUDART_VERSION\s+(\d\d?)0(\d)0\b")


class Toolkit:
    def __init__(self, cuda: str | None) -> None:
        """`cuda` is the manifest's. Raises ConfigError if that version has no NVRTC."""
        self.cuda = cuda
        found = installation.find(options.resolve({}).cuda or cuda)
        self.wanted, self.headers = found.wanted, found.headers
        self.nvcc, self.version = "", ""
        with contextlib.suppress(ConfigError):
            self.nvcc, version = nvcc.locate(found.wanted)
            self.version = "{}.{}".format(*version)
        self._hosts: dict[str | None, str | None] = {}

    def folders(self) -> list[str]:
        """Those that nvcc searches after each -I, and before each -isystem."""
        if self.nvcc:
            return _include_folders(self.nvcc)
        return [folder for alias, folder in self.headers.items() if alias != "<cccl>"]

    def problem_with_host(self, named: str | None) -> str | None:
        """Why nvcc could not use the host compiler that -ccbin names, or else the usual one."""
        if named not in self._hosts:
            try:
                host = nvcc.host_compiler(named, self.nvcc)
                is_gcc = os.path.isabs(nvcc.preprocessor_of(host))
                self._hosts[named] = None if is_gcc else f"{host} is no GCC that compiles C++"
            except ConfigError:
                self._hosts[named] = f"{named or 'gcc'} is not installed"
        return self._hosts[named]

    def problem_with_nvcc(self, given: Iterable[str], root: str) -> str | None:
        """Why there is no nvcc to compile with, for a module with these options."""
        if not self.nvcc:
            return f"nvcc {self.wanted} is not installed"
        host = nvcc_options.host_of(nvcc_options.with_variables(given), root)
        return self.problem_with_host(host)


def nearest_to(programs: Sequence[str], notes: Notes) -> Toolkit:
    """The toolkit with the version of the nvcc that most commands run, or else the next best."""
    versions = {each: _version(each) for each in dict.fromkeys(programs)}
    known = Counter(filter(None, map(versions.get, programs)))
    toolkit, fix = _with_version(known.most_common(1)[0][0]) if known else (Toolkit(None), "")
    used = f"nvcc {toolkit.version}" if toolkit.nvcc else f"NVRTC {toolkit.wanted} alone"
    for program, version in versions.items():
        if not version:
            kind = f"warning: the build will use {used}, and the version of the old one is unknown"
            notes.add(kind, program)
        elif version != toolkit.version:
            kind = f"warning: the compiler changes from nvcc {version} to {used}"
            is_the_usual = version == known.most_common(1)[0][0]
            notes.add(kind, fix if is_the_usual else "a manifest has one version")
    return toolkit


def _with_version(version: str) -> tuple[Toolkit, str]:
    """The least `cuda` that gives this nvcc, or else its major version, with a fix for that."""
    major, found, missing = version.partition(".")[0], [], ""
    # CUDA 13 would take over as soon as it was installed, so 12 is always written.
    for cuda in (major, version, None) if major == "12" else (None, major, version):
        try:
            found.append(Toolkit(cuda))
        except ConfigError as error:
            missing = str(error)
    if not found:
        raise ConfigError(missing)
    exact = [each for each in found if each.version == version]
    near = [each for each in found if each.wanted.partition(".")[0] == major]
    if tuple(map(int, version.split("."))) < installation.OLDEST:
        fix = "batchjit needs CUDA {}.{} or newer".format(*installation.OLDEST)
    else:
        lack = missing or f"that nvcc is not found; {nvcc.install_advice(version)}"
        fix = f'cuda = "{version}" would keep it, but {lack}'
    return (exact or near or found)[0], fix


def _version(named: str) -> str | None:
    program = shutil.which(named) or named
    # A database is only text, so a program is run only if a build would come upon it too.
    if os.path.realpath(program) in map(os.path.realpath, nvcc.candidates("nvcc")):
        version = nvcc.version_of(program)
        return version and "{}.{}".format(*version)
    if not os.path.isabs(program):
        return None
    headers = [f"{each}/cuda_runtime_api.h" for each in _include_folders(os.path.realpath(program))]
    for path in [program, *headers]:
        if found := _RELEASE.search(read_file(path) or b""):
            return b".".join(filter(None, found.groups())).decode()
    return None


def _include_folders(program: str) -> list[str]:
    root = nvcc.root_of(program)
    # Beside conda's `targets`, `include` has the headers of every other package.
    return sorted(glob.glob(f"{glob.escape(root)}/targets/*/include")) or [f"{root}/include"]


def hidden_by(folder: str, others: Iterable[str]) -> str | None:
    """A header that is both in this folder and in one of the others, so that their order counts."""
    for other in others:
        if not os.path.isdir(folder) or os.path.realpath(folder) == os.path.realpath(other):
            continue
        for place, inner, files in os.walk(other, followlinks=True):
            here = os.path.join(folder, os.path.relpath(place, other))
            inner[:] = [each for each in inner if os.path.isdir(f"{here}/{each}")]
            if both := sorted(each for each in files if os.path.isfile(f"{here}/{each}")):
                return os.path.relpath(f"{place}/{both[0]}", other)
    return None
