"""A library that has a manifest in place of an output folder."""

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from batchjit.demand.client import Client
from batchjit.errors import suggest
from batchjit.loader import Module
from batchjit.loader._demand import CompilingFallback, CompilingLibrary
from batchjit.manifest import document
from batchjit.manifest.load import Generated

_KEYS = ("code", "kernels", "defines")
# Any generated source has the include folders of all.
_ANY = Generated("<code>", {"code": ""})


class _Source(CompilingFallback):
    """A generated source. Its module goes back to it for instantiations and for other GPUs."""

    unloads = True

    def __init__(self, client: Client, label: str, given: Mapping[str, Any]) -> None:
        for key in given.keys() - _KEYS:
            raise TypeError(f"{label}: unknown key `{key}`; {suggest(str(key), _KEYS)}")
        if "code" not in given:
            raise TypeError(f"{label}: `code` is missing; give the text under that key")
        if not isinstance(code := given["code"], str):
            raise TypeError(f"{label}: `code` takes a str of CUDA C++, not {type(code).__name__}")
        for key in ("kernels", "defines"):
            if not isinstance(value := given.get(key) or (), Sequence | Mapping):
                kinds = "a list" if key == "kernels" else "a dict or a list"
                raise TypeError(f"{label}: `{key}` takes {kinds}, not {type(value).__name__}")
        table = document.copied(
            label, {key: given[key] for key in _KEYS if given.get(key) or key == "code"}
        )
        self.generated, self.key = Generated(label, table), repr(table)
        compiler = _Bound(client, self.generated)
        super().__init__(lambda: compiler)


class _Bound:
    """The loader's `Compiler`, for one generated source."""

    def __init__(self, client: Client, generated: Generated) -> None:
        self._client, self._generated = client, generated

    def make(
        self,
        module: str,
        variants: list[dict[str, str]],
        sources: Any,
        kernel: str | None,
        gpu: int | None,
    ) -> list[tuple[dict[str, Any], bytes] | None]:
        return self._client.make(module, variants, sources, kernel, gpu, (self._generated,))


class JitLibrary(CompilingLibrary):
    """The modules of a manifest, compiled as they are asked for. Safe to share between threads."""

    def __init__(self, client: Client) -> None:
        # Not `Library.__init__`, which would read an index.
        self._client = client
        self._start_compiling(lambda: client)
        # A program may generate sources without end, so these last only while it holds them.
        self._compiled = weakref.WeakValueDictionary[str, Module]()

    def compile(
        self,
        code: str,
        *,
        kernels: Sequence[str | Mapping[str, Any]] = (),
        defines: Mapping[str, object] | Sequence[str] = (),
    ) -> Module:
        """Compile source text, as if it were a module's `code` under the manifest's defaults."""
        given = {"code": code, "kernels": kernels, "defines": defines}
        return self._compile([_Source(self._client, "<code>", given)])[0]

    def compile_all(self, sources: Iterable[str | Mapping[str, Any]], /) -> list[Module]:
        """Compile many side by side. Each is its text, or a dict of the arguments of `compile`."""
        if isinstance(sources, str | Mapping):
            raise TypeError("compile_all takes a list of sources; for one source, call compile")
        given = [each if isinstance(each, Mapping) else {"code": each} for each in sources]
        return self._compile(
            [_Source(self._client, f"<code {place}>", each) for place, each in enumerate(given)]
        )

    def _compile(self, sources: list[_Source]) -> list[Module]:
        found = {each.key: module for each in sources if (module := self._compiled.get(each.key))}
        fresh: dict[str, _Source] = {}
        for each in sources:
            if each.key not in found:
                fresh.setdefault(each.key, each)
        generated = tuple(each.generated for each in fresh.values())
        every = self._client.make("", [{}], None, None, None, generated) if fresh else []
        for (key, source), made in zip(fresh.items(), every, strict=True):
            assert made
            with self._lock():
                found[key] = self._compiled.setdefault(key, source.module_of(*made))
        return [found[each.key] for each in sources]

    def modules(self) -> list[str]:
        """The names of the manifest's modules."""
        return list(self._client.ask("modules"))

    def variants(self, name: str, /) -> list[dict[str, str]]:
        """The variants that the manifest lists for a module."""
        return list(self._client.ask("variants", module=name))

    def reload(self) -> bool:
        """Forget the modules whose files have changed, and say whether there were any."""
        verdicts: dict[int, bool] = {}

        def is_current(entry: dict[str, Any], *generated: Generated) -> bool:
            # Those that were made together from the same files share one record of them.
            sources = entry["sources"]
            if id(sources) not in verdicts:
                verdicts[id(sources)] = self._client.ask("is_current", generated, made_from=sources)
            return verdicts[id(sources)]

        with self._lock():
            held = dict(self._compiled)
        outdated = [key for key, module in held.items() if not is_current(module._entry, _ANY)]
        for key in outdated:
            self._compiled.pop(key, None)
        return self._keep(is_current) or bool(outdated)
