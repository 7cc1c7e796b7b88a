# From batchjit. A build replaces its copies of this file, so do not edit those.
"""Which variant a request stands for, in a time that does not grow with their number."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, Generic, Protocol, TypeVar

from ._index import nearest, shown, some

T = TypeVar("T")

_NO_MATRIX = "it has no matrix, so give no keys"


class LeftOut(LookupError):
    """An optional variant that the build tried, and could not keep."""


class Listed(Protocol):
    """The variants that a manifest lists for a module."""

    @property
    def keys(self) -> Collection[str]: ...

    def fitting(self, wanted: dict[str, str]) -> Iterable[dict[str, str]]:
        """Those that have all these values."""

    def has_just(self, keys: frozenset[str]) -> bool:
        """Whether any has these keys and no other."""


def complete(name: str, listed: Listed, wanted: dict[str, str]) -> dict[str, str]:
    """The variant that a request stands for, though it may not be among the listed ones."""
    keys = listed.keys
    if unknown := wanted.keys() - keys:
        fix = nearest(min(unknown), keys) if keys else _NO_MATRIX
        raise LookupError(f"{name} has no key `{min(unknown)}`; {fix}")
    near = [wanted] if len(wanted) == len(keys) else list(listed.fitting(wanted))
    if wanted in near or (not near and listed.has_just(frozenset(wanted))):
        near = [wanted]
    elif not near:
        known = {key: text for key, text in wanted.items() if any(listed.fitting({key: text}))}
        near = list(listed.fitting(known)) or list(listed.fitting({}))
    choices = {frozenset((each | wanted).items()) for each in near}
    if len(choices) > 1:
        differing = {key for key, _ in frozenset.union(*choices) - frozenset.intersection(*choices)}
        raise LookupError(
            f"{name}({shown(wanted)}) fits {len(choices)} variants;"
            f" give {some(key for key in keys if key in differing)} too"
        )
    chosen = dict(choices.pop())
    return {key: chosen[key] for key in keys if key in chosen}


class _Table(Generic[T]):
    """Things that each belong to a variant. It is sorted once for each set of keys asked for."""

    def __init__(self, rows: Iterable[tuple[dict[str, str], T]]) -> None:
        self._rows = list(rows)
        self._by_keys: dict[frozenset[str], dict[object, list[T]]] = {}

    def fitting(self, wanted: dict[str, str]) -> list[T]:
        keys = frozenset(wanted)
        if keys not in self._by_keys:
            found: dict[object, list[T]] = {}
            for variant, thing in self._rows:
                values = frozenset(pair for pair in variant.items() if pair[0] in keys)
                found.setdefault(values, []).append(thing)
            self._by_keys[keys] = found
        return self._by_keys[keys].get(frozenset(wanted.items()), [])


class Built:
    """One module's entries in an index. It is a `Listed` too."""

    def __init__(self, name: str, entries: list[dict[str, Any]]) -> None:
        self._name, self.entries = name, entries
        self._exact = {frozenset(entry["variant"].items()): entry for entry in entries}
        # Recording a variant must not change what a request with fewer keys stands for.
        own = [entry for entry in entries if not entry.get("recorded")]
        gone = entries[0].get("left_out", ())
        listed = [entry["variant"] for entry in own or entries] + [variant for variant, _ in gone]
        self._own = _Table((entry["variant"], entry) for entry in own)
        self._left_out = _Table((variant, (variant, reason)) for variant, reason in gone)
        self._listed = _Table((variant, variant) for variant in listed)
        self._key_sets = set(map(frozenset, listed))
        self.keys = dict.fromkeys(key for variant in listed for key in variant)

    def fitting(self, wanted: dict[str, str]) -> list[dict[str, str]]:
        return self._listed.fitting(wanted)

    def has_just(self, keys: frozenset[str]) -> bool:
        return keys in self._key_sets

    def find(self, wanted: dict[str, str]) -> dict[str, Any] | None:
        """The one entry that has these values, if there is one. May raise `LeftOut`."""
        if entry := self._exact.get(frozenset(wanted.items())):
            return entry
        fitting = self._own.fitting(wanted)
        for variant, reason in self._left_out.fitting(wanted):
            if variant == wanted or not fitting:
                raise LeftOut(f"{self._name}({shown(variant)}) was left out of the build: {reason}")
        return fitting[0] if len(fitting) == 1 else None

    def refusal(self, wanted: dict[str, str]) -> LookupError:
        """Why `find` gives nothing."""
        name, fitting = self._name, self._own.fitting(wanted)
        variants = [entry["variant"] for entry in fitting or self._own.fitting({})]
        variants.sort(key=lambda each: -len(wanted.items() & each.items()))
        choices = some(f"({shown(each)})" for each in variants)
        if fitting:
            return LookupError(f"{name}({shown(wanted)}) fits {len(fitting)} variants: {choices}")
        fix = f"nearest: {choices}" if not variants or variants[0] else _NO_MATRIX
        return LookupError(f"{name} has no variant ({shown(wanted)}); {fix}")


class Index:
    """An index's entries, by their module's name."""

    def __init__(self, entries: dict[str, list[dict[str, Any]]]) -> None:
        self.entries = entries
        self._built = {name: Built(name, own) for name, own in entries.items()}

    def of(self, name: str) -> Built:
        if name not in self._built:
            raise LookupError(f"there is no module `{name}`; {nearest(name, self._built)}")
        return self._built[name]
