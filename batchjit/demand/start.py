"""`jit`. Most of a new process's first hit is imports, so its two processes do theirs together."""

from typing import TYPE_CHECKING, Unpack

from batchjit.demand.process import ServiceProcess
from batchjit.errors import ConfigError, explaining, suggest

if TYPE_CHECKING:
    from batchjit.api import BuildOptions, Manifest
    from batchjit.demand.library import JitLibrary

# All others are about the output folder, or about files that describe one build.
# `no_merge` asks for what `jit` always does.
_KEYWORDS = (
    *("jobs", "module", "arch", "profile", "define", "cuda", "cache_dir", "no_cache", "no_pch"),
    *("no_merge", "pch_heap", "max_memory", "timeout", "keep_going", "explain", "json", "dask"),
    *("remote_cache", "remote_cache_read_only", "root", "on_event"),
)


def jit(manifest: "Manifest" = None, **options: "Unpack[BuildOptions]") -> "JitLibrary":
    """A library that compiles a variant or an instantiation when it is first asked for.

    It takes the manifest and the keywords as `build` does, but writes no output folder.
    """
    service = ServiceProcess()
    from batchjit.demand.client import Client
    from batchjit.demand.library import JitLibrary
    from batchjit.manifest import load
    from batchjit.options import FLAGS, resolve

    for name, value in options.items():
        if name not in _KEYWORDS and name not in FLAGS:
            raise TypeError(f"unknown option `{name}`; {suggest(name, _KEYWORDS)}")
        if name not in _KEYWORDS and value:
            raise ConfigError(f"`{name}` is for `build`, since `jit` writes no files; drop it")
    with explaining():
        origin, chosen = load.origin(manifest, options.get("root")), resolve(options)
    library = JitLibrary(Client(origin, chosen, options.get("on_event"), service))
    # A mistake in the manifest shows here, and not at some later miss.
    library.modules()
    return library
