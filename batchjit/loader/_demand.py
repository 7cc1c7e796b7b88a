# From batchjit. A build replaces its copies of this file, so do not edit those.
"""Libraries that compile what was not built. The compiling itself is left to batchjit.

A miss goes from `Library.module` through `_find_or_compile`, `_compile_and_remember` and
`_ask_compiler` to `Compiler.make`. An *entry* is a dict as in the index, with these keys more:

    library          the library's name
    sources          an opaque fingerprint of its files, which later compiles must find unchanged
    unlisted         whether the manifest lacks it, so that it is recorded; only if made on demand
    refused          why it must not be used, or None; only if made on demand
    cache_file       where its fatbin may be written, or None; only if made on demand
    image_data       the bytes of each image, by its arch; only if made on demand
    instantiation    the one kernel that it was made for, or None

A *subject* is as much of an entry as says which module, and which sources, a request is about.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from ._fatbin import Fatbin
from ._index import LoadError, as_texts, identity, shown
from ._library import Library
from ._module import Fallback, Module
from ._record import record
from ._variants import LeftOut, complete

SOURCES = "jit-sources.zip"


class Compiler(Protocol):
    """All that a package asks of whichever batchjit is installed, so no release may change it."""

    def make(
        self,
        module: str,
        variants: list[dict[str, str]],
        sources: Any,
        kernel: str | None,
        gpu: int | None,
    ) -> list[tuple[dict[str, Any], bytes] | None]:
        """Each variant's index entry and fatbin, with only this kernel if one is named.

        `sources` is the fingerprint of an earlier entry, which the new ones must agree with.
        `gpu` is a compute capability, such as 90, that needs an image. An entry also says if the
        manifest leaves it `unlisted`, and why it is `refused`, if it is. None stands for an
        optional variant that failed. If all did, it raises an error with the attribute `none_left`.
        """


class NoCompiler(LookupError, LoadError):
    """It is a LoadError too, which is what a GPU without an image gives in any other package."""


class CompilingFallback(Fallback):
    def __init__(self, compiler: Callable[[], Compiler | None]) -> None:
        self._compiler = compiler

    def compile_variants(
        self, subject: dict[str, Any], wanted: list[dict[str, str]]
    ) -> list[Module | None]:
        return self._ask_compiler(subject, wanted, None, None)

    def instantiation(self, entry: dict[str, Any], kernel: str) -> Module | None:
        return self._ask_compiler(entry, [entry["variant"]], kernel, None)[0]

    def image(self, entry: dict[str, Any], gpu: int) -> Module | None:
        return self._ask_compiler(entry, [entry["variant"]], entry.get("instantiation"), gpu)[0]

    def _ask_compiler(
        self,
        subject: dict[str, Any],
        wanted: list[dict[str, str]],
        kernel: str | None,
        gpu: int | None,
    ) -> list[Module | None]:
        name, compiler = subject["name"], self._compiler()
        if not compiler:
            for variant in wanted if gpu is None else ():
                record(subject["library"], name, variant, kernel)
            what = f"{f'`{kernel}` of ' if kernel else ''}{name}({shown(wanted[0])})"
            raise NoCompiler(
                f"{what} was not built{f' for sm_{gpu}' if gpu else ''}, and compiling it needs"
                " batchjit; pip install batchjit's wheel, or a clone of its repository"
            )
        try:
            every = compiler.make(name, wanted, subject["sources"], kernel, gpu)
        except RuntimeError as error:
            # A package has a class of its own, which is the one that its users catch.
            if type(error).__name__ != "LoadError":
                raise
            raise LoadError(*error.args) from None
        return [made and self.module_of(*made, kernel) for made in every]

    def module_of(self, entry: dict[str, Any], data: bytes, kernel: str | None = None) -> Module:
        # Even if it is refused: once recorded, it is compiled together with the other kernels.
        if entry["unlisted"]:
            record(entry["library"], entry["name"], entry["variant"], kernel)
        if entry["refused"]:
            raise LookupError(entry["refused"])
        given = entry.get("cache_file"), entry.get("image_data")
        fatbin = Fatbin(data, None, *given, unloads=self.unloads)
        return Module(entry | {"instantiation": kernel}, fatbin, self)


class CompilingLibrary(Library):
    """No lock is held during a compile, so one thread's miss never delays another's hit."""

    def _start_compiling(self, compiler: Callable[[], Compiler | None]) -> None:
        self._on_demand = CompilingFallback(compiler)
        self._start(self._on_demand)

    def prefetch(self, name: str, variants: Iterable[Mapping[str, object]], /) -> None:
        """Get many variants ready, compiling them side by side."""
        given = list(variants)
        if not all(isinstance(each, Mapping) for each in given):
            raise TypeError('prefetch takes a dict for each variant, like [{"N": 1}, {"N": 2}]')
        wanted = [as_texts(each) for each in given]
        known = self._by_request
        fresh = [each for each in wanted if (name, *each.items()) not in known]
        made = self._find_or_compile(name, fresh, raise_if_all_fail=len(fresh) == len(wanted))
        for each, module in zip(fresh, made):  # noqa: B905 - Python 3.9
            if module:
                known.setdefault((name, *each.items()), module)

    def _module(self, name: str, wanted: dict[str, str]) -> Module:
        (module,) = self._find_or_compile(name, [wanted], raise_if_all_fail=True)
        assert module
        return module

    def _find_or_compile(
        self, name: str, wanted: list[dict[str, str]], *, raise_if_all_fail: bool
    ) -> list[Module | None]:
        """None for each optional variant that fails."""
        return self._compile_and_remember(
            {"name": name, "sources": None}, wanted, raise_if_all_fail=raise_if_all_fail
        )

    def _compile_and_remember(
        self, subject: dict[str, Any], wanted: list[dict[str, str]], *, raise_if_all_fail: bool
    ) -> list[Module | None]:
        held = self._by_variant
        try:
            made = self._on_demand.compile_variants(subject, wanted) if wanted else []
        except Exception as error:
            if raise_if_all_fail or not hasattr(error, "none_left"):
                raise
            return [None] * len(wanted)
        return [module and held.setdefault(identity(module._entry), module) for module in made]


class PackageLibrary(CompilingLibrary):
    """The output folder of a manifest with `jit = true`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        archive = os.fspath(self._path.parent / SOURCES)
        found: dict[str, Compiler] = {}

        def compiler() -> Compiler | None:
            if archive not in found:
                try:
                    client = importlib.import_module("batchjit.demand.client")
                except ModuleNotFoundError as error:
                    if (error.name or "").partition(".")[0] != "batchjit":
                        raise
                    return None
                found.setdefault(archive, client.for_package(archive))
            return found[archive]

        self._start_compiling(compiler)

    def _any_entry(self) -> dict[str, Any]:
        for entries in self._index.entries.values():
            return entries[0]
        raise LookupError(f"{self._path} lists no module; build it for an arch that one has")

    def _is_current(self, entry: dict[str, Any], in_index: dict[str, Any] | None) -> bool:
        was_made_on_demand = "unlisted" in entry
        if in_index is None and was_made_on_demand:
            return bool(entry["sources"] == self._any_entry()["sources"])
        return entry == in_index

    def _find_or_compile(
        self, name: str, wanted: list[dict[str, str]], *, raise_if_all_fail: bool
    ) -> list[Module | None]:
        found: dict[int, Module | None] = {}
        lacking: dict[int, dict[str, str]] = {}
        for place, each in enumerate(wanted):
            # A module is missing as a whole if the build was for none of its archs.
            if name not in self._index.entries:
                lacking[place] = each
                continue
            try:
                if module := self._built(name, each):
                    found[place] = module
                else:
                    lacking[place] = complete(name, self._index.of(name), each)
            except LeftOut:
                all_are_left_out = place == len(wanted) - 1 and not found and not lacking
                if raise_if_all_fail and all_are_left_out:
                    raise
        subject = self._any_entry() | {"name": name}
        made = self._compile_and_remember(
            subject, list(lacking.values()), raise_if_all_fail=raise_if_all_fail and not found
        )
        found.update(zip(lacking, made))  # noqa: B905 - Python 3.9
        return [found.get(place) for place in range(len(wanted))]
