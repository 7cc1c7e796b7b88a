"""The options of a build, from flags, keywords or the environment.

`Options` is the one list of them: the command line and `resolve` are both made from it.
"""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, NamedTuple

import msgspec

from batchjit.errors import ConfigError
from batchjit.text import GIB, parse_size
from batchjit.toolchain import archs
from batchjit.toolchain.installation import parse_cuda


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


def _size_or_zero(value: object) -> int:
    return _size(value) if parse_size(str(value)) else 0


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


def _target(value: str | os.PathLike[str]) -> str:
    if not (name := os.fspath(value)).strip() or "\n" in name:
        raise ValueError("write a name on one line, like build/kernels/index.json")
    return name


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


def _cuda(value: object) -> str:
    return parse_cuda(str(value))


class Flag(NamedTuple):
    # None: there is only the variable.
    help: str | None
    # The name of its value in --help. A switch has none.
    value: str | None = None
    read: Callable[[Any], object] = _switch
    variable: str | None = None
    short: str | None = None
    repeatable: bool = False


class Options(msgspec.Struct, frozen=True):
    jobs: Annotated[
        int | None,
        Flag("jobs at once (default: the CPUs available)", "N", _jobs, "BATCHJIT_JOBS", "-j"),
    ] = None
    out: Annotated[
        str | None, Flag("the output folder, in place of the manifest's", "DIR", _path)
    ] = None
    module: Annotated[
        tuple[str, ...], Flag("build only this module; repeatable", "NAME", _words, repeatable=True)
    ] = ()
    arch: Annotated[
        tuple[archs.Choice, ...] | None,
        Flag(
            "replace the default archs, and filter each module's own",
            "LIST",
            _archs,
            "BATCHJIT_ARCHS",
            repeatable=True,
        ),
    ] = None
    profile: Annotated[
        str | None, Flag("apply [profiles.NAME]", "NAME", str, "BATCHJIT_PROFILE")
    ] = None
    define: Annotated[
        tuple[str, ...],
        Flag(
            "define a macro, over the manifest's `defines`; repeatable",
            "NAME[=VALUE]",
            _words,
            short="-D",
            repeatable=True,
        ),
    ] = ()
    cuda: Annotated[
        str | None,
        Flag(
            "which installed compilers to use: 12, 13 or one like 13.0",
            "VERSION",
            _cuda,
            "BATCHJIT_CUDA",
        ),
    ] = None
    cache_dir: Annotated[
        str | None,
        Flag("the local cache (default: ~/.cache/batchjit)", "DIR", _path, "BATCHJIT_CACHE_DIR"),
    ] = None
    cache_size: Annotated[int, Flag(None, "SIZE", _size, "BATCHJIT_CACHE_SIZE")] = 5 * GIB
    pch_size: Annotated[int, Flag(None, "SIZE", _size_or_zero, "BATCHJIT_PCH_SIZE")] = 4 * GIB
    no_cache: Annotated[bool, Flag("neither read nor write any cache")] = False
    no_pch: Annotated[bool, Flag("use no precompiled headers")] = False
    no_merge: Annotated[bool, Flag("ignore `merge`, and give each variant its own fatbin")] = False
    pch_heap: Annotated[
        int | None, Flag("the starting size of the PCH heap (default: 1GiB)", "SIZE", _size)
    ] = None
    max_memory: Annotated[
        int | None,
        Flag("memory for the workers (default: most of what is available)", "SIZE", _size),
    ] = None
    timeout: Annotated[float | None, Flag("fail a job that takes longer", "SECONDS", _seconds)] = (
        None
    )
    keep_going: Annotated[bool, Flag("after a failure, run every job that can still run")] = False
    dry_run: Annotated[bool, Flag("list the jobs that would run, and build nothing")] = False
    explain: Annotated[bool, Flag("say why each job runs")] = False
    json: Annotated[bool, Flag("print one JSON event a line on standard output")] = False
    depfile: Annotated[
        str | None, Flag("write the inputs for make, ninja or CMake", "FILE", _file)
    ] = None
    depfile_target: Annotated[
        str | None,
        Flag("the depfile's target, as your build file spells it", "NAME", _target),
    ] = None
    compile_commands: Annotated[
        str | None, Flag("write a compilation database for clangd", "FILE", _file)
    ] = None
    report: Annotated[
        str | None, Flag("write a timeline and a table of resources", "FILE.html", _file)
    ] = None
    junit: Annotated[str | None, Flag("write the jobs as JUnit XML", "FILE", _file)] = None
    remote_cache: Annotated[
        str | None,
        Flag(
            "a shared folder or an object store, behind the local cache",
            "URL",
            str,
            "BATCHJIT_REMOTE_CACHE",
        ),
    ] = None
    remote_cache_read_only: Annotated[
        bool,
        Flag(
            "take from the remote cache, but add nothing",
            variable="BATCHJIT_REMOTE_CACHE_READ_ONLY",
        ),
    ] = False
    shard: Annotated[
        tuple[int, int] | None,
        Flag("run one share of the compiles, into the caches only", "I/N", _shard),
    ] = None
    dask: Annotated[
        str | None, Flag("run the jobs on this Dask scheduler's workers", "ADDRESS", str)
    ] = None


FLAGS: dict[str, Flag] = {
    name: kind.__metadata__[0] for name, kind in Options.__annotations__.items()
}


def spelled(name: str) -> str:
    return "--" + name.replace("_", "-")


def resolve(given: Mapping[str, object]) -> Options:
    """Check the given options, and fill those that are None from the environment."""
    values: dict[str, Any] = {}
    for name, flag in FLAGS.items():
        value, origin = given.get(name), spelled(name)
        if value is None and flag.variable:
            value, origin = os.environ.get(flag.variable, "").strip() or None, flag.variable
        if value is not None:
            try:
                values[name] = flag.read(value)
            except ValueError as error:
                raise ConfigError(f"{origin}: {error}") from None

    if values.get("no_cache"):
        for name in ("remote_cache", "shard"):
            if given.get(name):
                raise ConfigError(f"{spelled(name)} needs the cache; drop it, or drop --no-cache")
        values["cache_dir"] = values["remote_cache"] = None
    elif "cache_dir" not in values:
        base = os.environ.get("XDG_CACHE_HOME", "")
        values["cache_dir"] = _path(f"{base if os.path.isabs(base) else '~/.cache'}/batchjit")
    if given.get("remote_cache_read_only") and not values.get("remote_cache"):
        raise ConfigError("--remote-cache-read-only needs a store; add --remote-cache URL")
    if "shard" in values and "depfile" in values:
        raise ConfigError("--shard writes no outputs for --depfile to describe; drop one of them")
    if "shard" in values and "compile_commands" in values:
        raise ConfigError("--shard sees too few sources for --compile-commands; drop one of them")
    if "depfile_target" in values and "depfile" not in values:
        raise ConfigError("--depfile-target needs a depfile; add --depfile FILE")
    return Options(**values)
