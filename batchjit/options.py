"""The options of a build, from flags, keywords or the environment."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from batchjit.errors import ConfigError
from batchjit.manifest.load import parse_cuda
from batchjit.text import GIB, parse_size
from batchjit.toolchain import archs


class Options(msgspec.Struct, frozen=True):
    jobs: int | None = None
    out: str | None = None
    cache_dir: str | None = None
    no_cache: bool = False
    module: tuple[str, ...] = ()
    arch: tuple[archs.Choice, ...] | None = None
    profile: str | None = None
    cuda: str | None = None
    no_pch: bool = False
    pch_heap: int | None = None
    max_memory: int | None = None
    timeout: float | None = None
    keep_going: bool = False
    dry_run: bool = False
    explain: bool = False
    depfile: str | None = None
    report: str | None = None
    junit: str | None = None
    remote_cache: str | None = None
    remote_cache_read_only: bool = False
    shard: tuple[int, int] | None = None
    dask: str | None = None
    cache_size: int = 5 * GIB


_VARIABLES = {
    "jobs": "BATCHJIT_JOBS",
    "cache_dir": "BATCHJIT_CACHE_DIR",
    "cache_size": "BATCHJIT_CACHE_SIZE",
    "arch": "BATCHJIT_ARCHS",
    "profile": "BATCHJIT_PROFILE",
    "cuda": "BATCHJIT_CUDA",
    "remote_cache": "BATCHJIT_REMOTE_CACHE",
    "remote_cache_read_only": "BATCHJIT_REMOTE_CACHE_READ_ONLY",
}


def _jobs(value: object) -> int:
    if not str(value).strip().isdecimal() or not 1 <= int(str(value)) <= 4096:
        raise ValueError(f"`{value}` is not a number of jobs; write a whole number from 1 to 4096")
    return int(str(value))


def _seconds(value: object) -> float:
    try:
        seconds = float(str(value).removesuffix("s"))
    except ValueError:
        seconds = 0
    if not 0 < seconds < math.inf:
        raise ValueError(f"`{value}` is not a time; write a number of seconds above 0")
    return seconds


def _size(value: object) -> int:
    if not 0 < (size := parse_size(str(value))) < 1 << 62:
        raise ValueError(f"`{value}` is out of range; write a size like 64MiB or 8G")
    return size


def _switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError(f"`{value}` is neither on nor off; write 1 or 0")
    return word in ("1", "true", "yes", "on")


def _path(value: str | os.PathLike[str]) -> str:
    if not os.fspath(value):
        raise ValueError("the path is empty; name one")
    return os.path.abspath(os.path.expanduser(value))


def _file(value: str | os.PathLike[str]) -> str:
    if os.path.isdir(path := _path(value)):
        raise ValueError(f"{os.fspath(value)} is a folder; name a file")
    return path


def _words(value: object) -> tuple[str, ...]:
    many = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(map(str, value)) if many else (str(value),)  # type: ignore[call-overload]


def _archs(value: object) -> tuple[archs.Choice, ...]:
    if not (choices := archs.parse(" ".join(_words(value)))):
        raise ValueError("names no arch; write one like sm_80")
    return tuple(choices)


def _shard(value: object) -> tuple[int, int]:
    index, _, count = "/".join(_words(value)).partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count) <= 10_000):
        raise ValueError(f"`{value}` is not a shard; write I/N with I from 1 to N, like 2/4")
    return int(index), int(count)


_READERS: dict[str, Callable[[Any], object]] = {
    "jobs": _jobs,
    "module": _words,
    "arch": _archs,
    "cuda": lambda value: parse_cuda(str(value)),
    "timeout": _seconds,
    "shard": _shard,
    **dict.fromkeys(["out", "cache_dir"], _path),
    **dict.fromkeys(["depfile", "report", "junit"], _file),
    **dict.fromkeys(["pch_heap", "max_memory", "cache_size"], _size),
    **dict.fromkeys(["profile", "remote_cache", "dask"], str),
}


def resolve(given: Mapping[str, object]) -> Options:
    """Check the given options, and fill those that are None from the environment."""
    values: dict[str, Any] = {}
    for name in Options.__struct_fields__:
        value, origin = given.get(name), "--" + name.replace("_", "-")
        if value is None and name in _VARIABLES:
            origin = _VARIABLES[name]
            value = os.environ.get(origin, "").strip() or None
        if value is not None:
            try:
                values[name] = _READERS.get(name, _switch)(value)
            except ValueError as error:
                raise ConfigError(f"{origin}: {error}") from None

    if values.get("no_cache"):
        for name in ("remote_cache", "shard"):
            if given.get(name):
                flag = "--" + name.replace("_", "-")
                raise ConfigError(f"{flag} needs the cache; drop it, or drop --no-cache")
        values["cache_dir"] = values["remote_cache"] = None
    elif "cache_dir" not in values:
        base = os.environ.get("XDG_CACHE_HOME", "")
        values["cache_dir"] = _path(f"{base if os.path.isabs(base) else '~/.cache'}/batchjit")
    if given.get("remote_cache_read_only") and not values.get("remote_cache"):
        raise ConfigError("--remote-cache-read-only needs a store; add --remote-cache URL")
    if "shard" in values and "depfile" in values:
        raise ConfigError("--shard writes no outputs for --depfile to describe; drop one of them")
    return Options(**values)
