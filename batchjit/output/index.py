"""`index.json`: what an output folder holds. Later releases must keep reading every format."""

import os
import re

import msgspec

from batchjit.errors import ConfigError
from batchjit_workers.files import read_file
from batchjit_workers.protocol import Parameter, Resources

FILE = "index.json"
# What `jit = true` adds. The loader has a copy of this name.
SOURCES = "jit-sources.zip"
# The newest format. It differs from 1 only in that entries share files, which the loader of
# format 1 would take for one variant. So an index without merged variants is still written as 1.
FORMAT = 2
# How every index starts, less its white space and the library's name.
_START = b'{"format":1,"name":"","toolchain":{'


class Image(msgspec.Struct, frozen=True, omit_defaults=True):
    arch: str
    # For a cubin, by the names in `Entry.kernels`.
    resources: dict[str, Resources] | None = None
    ptx_version: str | None = None
    # The names whose symbol in this image is not the one in `Entry.kernels`.
    kernels: dict[str, str] = {}
    # The kernels whose parameters in this image are not those in `Entry.parameters`.
    parameters: dict[str, tuple[Parameter, ...]] = {}
    # A cubin or PTX that cannot be loaded before it is linked.
    relocatable: bool = False


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One variant of a module. Merged variants have the same file."""

    name: str
    variant: dict[str, str]
    file: str
    sha256: str
    size: int
    kernels: dict[str, str]
    images: list[Image]
    compress: str | None = None
    # In a debug build, the published copy of the module's inline code.
    code_file: str | None = None
    # By the names in `kernels`. A variable has none, nor has an index of the first release.
    parameters: dict[str, tuple[Parameter, ...]] = {}
    # Whether it comes from `recorded`, and not from the matrix.
    recorded: bool = False


class LeftOut(msgspec.Struct, frozen=True, omit_defaults=True):
    """An optional variant that did not compile, or broke a limit."""

    name: str
    variant: dict[str, str]
    reason: str
    # The first for which it failed. None for a limit on the whole file.
    arch: str | None = None


class Index(msgspec.Struct, frozen=True, omit_defaults=True):
    format: int
    name: str
    toolchain: dict[str, str]
    modules: list[Entry]
    # What `emit` wrote.
    files: list[str] = []
    # The checksum of SOURCES, if there is that file.
    jit: str | None = None
    # These stand apart, since a loader of the first release wants a file for each of `modules`.
    left_out: list[LeftOut] = []

    def sizes(self) -> dict[str, int]:
        """By fatbin, so that a total counts a shared one once."""
        return {entry.file: entry.size for entry in self.modules}

    def listed(self) -> set[str]:
        """The files that belong to the build, other than the index."""
        names = {name for entry in self.modules for name in (entry.file, entry.code_file) if name}
        names.update([SOURCES] if self.jit else [])
        # An index is data: a name in it must not lead outside its folder.
        return {name for name in names.union(self.files) if "/" not in name and "\0" not in name}


class _Format(msgspec.Struct):
    format: int


def encode(index: Index) -> bytes:
    return msgspec.json.format(msgspec.json.encode(index), indent=1) + b"\n"


def newer_format(data: bytes) -> int | None:
    try:
        found = msgspec.json.decode(data, type=_Format).format
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    return found if found > FORMAT else None


def is_damaged(data: bytes) -> bool:
    """Whether what does not decode once was an index: it starts as one, as far as it goes."""
    # A crash can leave zeros in place of the end.
    start = b"".join(data.removeprefix(b"\xef\xbb\xbf")[:1000].rstrip(b"\0").split())
    start = re.sub(rb'^{"format":\d+', b'{"format":1', start)
    start = re.sub(rb'(?<=^{"format":1,"name":")[\w.-]+', b"", start)
    return _START.startswith(start) or start.startswith(_START)


def decode(path: str, data: bytes) -> Index:
    data = data.removeprefix(b"\xef\xbb\xbf")
    problem = ""
    try:
        index = msgspec.json.decode(data, type=Index)
        if index.format <= FORMAT:
            return index
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        problem = str(error)
    if newer := newer_format(data):
        raise ConfigError(f"{path} has format {newer}, from a newer batchjit; upgrade batchjit")
    raise ConfigError(f"{path} is not a batchjit index ({problem}); build it again")


def read(place: str) -> Index:
    """Read an index, given its file or its folder."""
    path = os.path.join(place, FILE) if os.path.isdir(place) else place
    data = read_file(path)
    if data is None or path.endswith((".fatbin", ".cubin", ".whl")):
        problem = "cannot be read" if data is None else "is no index"
        raise ConfigError(f"{path} {problem}; name an output folder or its {FILE}")
    return decode(path, data)
