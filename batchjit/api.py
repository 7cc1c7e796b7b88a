"""`build` and `build_async`: the command's flags, as keywords."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack, cast

import msgspec

from batchjit import events, options
from batchjit.errors import explaining, suggest
from batchjit.manifest import load
from batchjit.reports.terminal import Terminal
from batchjit.run.control import Background, Control
from batchjit.session import Session

StrPath = str | os.PathLike[str]
Manifest = StrPath | Mapping[str, Any] | None


class BuildResult(msgspec.Struct, frozen=True):
    """What a successful build did. The counts are those of the `summary` event."""

    out: Path
    compiled: int
    linked: int
    cached: int
    seconds: float


class BuildOptions(TypedDict, total=False):
    """`options.Options` as type checkers and editors need it. A test keeps the two in step.

    Each is the flag of that name. One that is left out or None comes from the environment.
    """

    jobs: int | None
    out: StrPath | None
    cache_dir: StrPath | None
    no_cache: bool
    module: str | Sequence[str] | None
    arch: str | Sequence[str] | None
    profile: str | None
    define: str | Sequence[str] | None
    cuda: str | int | None
    no_pch: bool
    no_merge: bool
    pch_heap: str | int | None
    max_memory: str | int | None
    timeout: float | None
    keep_going: bool
    dry_run: bool
    explain: bool
    json: bool
    depfile: StrPath | None
    depfile_target: StrPath | None
    compile_commands: StrPath | None
    report: StrPath | None
    junit: StrPath | None
    remote_cache: StrPath | None
    remote_cache_read_only: bool | None
    shard: str | tuple[int, int] | None
    dask: str | None
    # For a manifest given as a dict: the folder that its paths start from.
    root: StrPath | None
    # Called with each event as --json would print it, from the build's own thread.
    # With this given, nothing is written to standard error.
    on_event: Callable[[dict[str, Any]], None] | None


def _start(manifest: Manifest, given: BuildOptions) -> Background:
    if unknown := given.keys() - BuildOptions.__annotations__.keys():
        name = min(unknown)
        raise TypeError(f"unknown option `{name}`; {suggest(name, BuildOptions.__annotations__)}")
    on_event = given.get("on_event")
    terminal = Terminal(text=not on_event, json=given.get("json", False))

    def emit(event: events.Event) -> None:
        terminal(event)
        if on_event:
            on_event(msgspec.to_builtins(event))

    def run(control: Control) -> BuildResult:
        with explaining():
            chosen, origin = options.resolve(given), load.origin(manifest, given.get("root"))
        with Session(origin, chosen, emit) as session:
            summary = session.build(control)
        out = Path(session.snapshot.out)
        return BuildResult(out, summary.compiled, summary.linked, summary.cached, summary.seconds)

    return Background(run)


def build(manifest: Manifest = None, **options: Unpack[BuildOptions]) -> BuildResult:
    """Build a manifest, given as a file or a folder, or else searched for from here upward.

    It may also be a dict, whose paths start from `root` or else from the current folder.
    Raises ConfigError for a bad manifest, option or toolchain, and BuildError when a compile, a
    link or a check fails. KeyboardInterrupt stops every worker before it goes on.
    """
    return cast(BuildResult, _start(manifest, options).result())


async def build_async(manifest: Manifest = None, **options: Unpack[BuildOptions]) -> BuildResult:
    """`build`, for asyncio and trio. It never blocks the caller's event loop.

    Cancelling it kills every worker and removes the scratch files before the cancellation goes
    on. Finished jobs stay in the cache. The output folder is as it was, or else wholly new.
    """
    import anyio

    running = _start(manifest, options)
    try:
        await anyio.to_thread.run_sync(running.done.wait, abandon_on_cancel=True)
    except BaseException:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(running.abandon)
        raise
    return cast(BuildResult, running.result())
