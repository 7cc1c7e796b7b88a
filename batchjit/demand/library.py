"""A library that has a manifest in place of an output folder."""

from typing import Any

from batchjit.demand.client import Client
from batchjit.loader._demand import CompilingLibrary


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
        return list(self._client.ask("variants", module=name))

    def reload(self) -> bool:
        """Forget the modules whose files have changed, and say whether there were any."""
        verdicts: dict[int, bool] = {}

        def is_current(entry: dict[str, Any]) -> bool:
            # Those that were made together share one record of their files.
            sources = entry["sources"]
            if id(sources) not in verdicts:
                verdicts[id(sources)] = self._client.ask("is_current", made_from=sources)
            return verdicts[id(sources)]

        return self._keep(is_current)
