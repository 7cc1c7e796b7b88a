"""`jit`: a library that has a manifest in place of an output folder."""

from typing import TYPE_CHECKING, Any, Unpack

from batchjit.demand.client import Client
from batchjit.errors import ConfigError, suggest
from batchjit.loader._demand import CompilingLibrary
from batchjit.manifest import load
from batchjit.options import FLAGS, resolve

if TYPE_CHECKING:
    from batchjit.api import BuildOptions, Manifest, StrPath

# All others are about the output folder, or about files that describe one build.
_KEYWORDS = (
    *("jobs", "module", "arch", "profile", "define", "cuda", "cache_dir", "no_cache", "no_pch"),
    *("no_merge", "pch_heap", "max_memory", "timeout", "keep_going", "explain", "json", "dask"),
    *("remote_cache", "remote_cache_read_only", "on_event"),
)


class JitLibrary(CompilingLibrary):
    """The modules of a manifest, compiled as they are asked for. Safe to share between threads."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._start_compiling(lambda: client)

    def modules(self) -> list[str]:
        """The names of the manifest's modules."""
        return list(self._client.ask("modules"))

    def variants(self, name: str, /) -> list[dict[str, str]]:
        """The variants that the manifest lists for a module."""
        return list(self._client.ask("variants", name))

    def reload(self) -> bool:
        """Forget the modules whose files have changed, and say whether there were any."""
        verdicts: dict[int, bool] = {}

        def is_current(entry: dict[str, Any]) -> bool:
            # Those that were made together share one record of their files.
            sources = entry["sources"]
            if id(sources) not in verdicts:
                verdicts[id(sources)] = self._client.ask("is_current", "", (), sources)
            return verdicts[id(sources)]

        return self._keep(is_current)


def jit(
    manifest: "Manifest" = None, *, root: "StrPath | None" = None, **options: "Unpack[BuildOptions]"
) -> JitLibrary:
    """A library that compiles a variant or an instantiation when it is first asked for.

    It takes the manifest and the keywords as `build` does, but writes no output folder.
    """
    for name, value in options.items():
        if name not in _KEYWORDS and name not in FLAGS:
            raise TypeError(f"unknown option `{name}`; {suggest(name, _KEYWORDS)}")
        if name not in _KEYWORDS and value:
            raise ConfigError(f"`{name}` is for `build`, since `jit` writes no files; drop it")
    library = JitLibrary(
        Client(load.origin(manifest, root), resolve(options), options.get("on_event"))
    )
    # A mistake in the manifest shows here, and not at some later miss.
    library.modules()
    return library
