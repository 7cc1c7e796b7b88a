# From batchjit. A build replaces its copies of this file, so do not edit those.
"""Read an index, and choose among its variants."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

_FORMAT = 2
_NO_MATRIX = "it has no matrix, so give no keys"
_TRUTHS = ("True", "False")
_ENTRY = {"name": str, "variant": dict, "file": str, "sha256": str, "kernels": dict, "images": list}


class LoadError(RuntimeError):
    """The folder is missing or damaged, or this machine cannot load what it holds."""


class LeftOut(LookupError):
    """An optional variant that the build tried, and could not keep."""


def read_index(path: Path) -> dict[str, list[dict[str, Any]]]:
    entries: dict[str, list[dict[str, Any]]] = {}
    try:
        index = json.loads(path.read_bytes())
        if index["format"] > _FORMAT:
            raise LoadError(
                f"{path} has format {index['format']}, from a newer batchjit; upgrade batchjit"
            )
        for entry in index["modules"]:
            typed = all(isinstance(entry[key], kind) for key, kind in _ENTRY.items())
            if not typed or os.path.basename(entry["file"]) != entry["file"]:
                raise ValueError
            entry["library"] = index.get("name")
            # What a later compile must find unchanged, if it is to belong with this entry.
            entry["sources"] = index.get("jit")
            entries.setdefault(entry["name"], []).append(entry)
        # A module has at least one entry, and its first holds those that were left out.
        for gone in index.get("left_out", ()):
            record = dict(gone["variant"]), gone["reason"]
            entries[gone["name"]][0].setdefault("left_out", []).append(record)
    except OSError as error:
        raise LoadError(
            f"cannot read {path} ({error.strerror}); name a folder that `batchjit build` wrote"
        ) from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise LoadError(f"{path} is not a batchjit index; build or install it again") from None
    return entries


def identity(entry: dict[str, Any]) -> object:
    return entry["name"], frozenset(entry["variant"].items())


def file_of(entry: dict[str, Any]) -> tuple[str, str]:
    return entry["file"], entry["sha256"]


def entries_of(entries: dict[str, list[dict[str, Any]]], name: str) -> list[dict[str, Any]]:
    if name not in entries:
        raise LookupError(f"there is no module `{name}`; {nearest(name, entries)}")
    return entries[name]


def select(
    entries: dict[str, list[dict[str, Any]]], name: str, wanted: dict[str, str]
) -> dict[str, Any]:
    built = entries_of(entries, name)
    # Recording a variant must not change what a request with fewer keys stands for.
    built = [entry for entry in built if not entry.get("recorded") or entry["variant"] == wanted]
    fitting = [entry for entry in built if wanted.items() <= entry["variant"].items()]
    fitting = [entry for entry in fitting if entry["variant"] == wanted] or fitting
    for variant, reason in entries[name][0].get("left_out", ()):
        if variant == wanted or (not fitting and wanted.items() <= variant.items()):
            raise LeftOut(f"{name}({shown(variant)}) was left out of the build: {reason}")
    if len(fitting) == 1:
        return fitting[0]
    ranked = sorted(fitting or built, key=lambda e: -len(wanted.items() & e["variant"].items()))
    choices = _some(f"({shown(entry['variant'])})" for entry in ranked)
    if fitting:
        raise LookupError(f"{name}({shown(wanted)}) fits {len(fitting)} variants: {choices}")
    fix = f"nearest: {choices}" if not ranked or ranked[0]["variant"] else _NO_MATRIX
    raise LookupError(f"{name} has no variant ({shown(wanted)}); {fix}")


def complete(name: str, listed: list[dict[str, str]], wanted: dict[str, str]) -> dict[str, str]:
    """The variant that a request stands for, though it may not be among the listed ones."""
    keys = dict.fromkeys(key for each in listed for key in each)
    if unknown := wanted.keys() - keys:
        fix = nearest(min(unknown), keys) if keys else _NO_MATRIX
        raise LookupError(f"{name} has no key `{min(unknown)}`; {fix}")
    near = [each for each in listed if wanted.items() <= each.items()]
    if wanted in near or (not near and any(each.keys() == wanted.keys() for each in listed)):
        near = [wanted]
    elif not near:
        known = {pair for each in listed for pair in each.items()}.intersection(wanted.items())
        near = [each for each in listed if known <= each.items()] or listed
    choices = {frozenset((each | wanted).items()) for each in near}
    if len(choices) > 1:
        differing = {key for key, _ in frozenset.union(*choices) - frozenset.intersection(*choices)}
        raise LookupError(
            f"{name}({shown(wanted)}) fits {len(choices)} variants;"
            f" give {_some(key for key in keys if key in differing)} too"
        )
    chosen = dict(choices.pop())
    return {key: chosen[key] for key in keys if key in chosen}


def as_texts(variant: Mapping[str, object]) -> dict[str, str]:
    texts = {}
    for key, value in variant.items():
        text = str(value)
        # NumPy's booleans are no `bool`, and to the preprocessor `True` is 0.
        texts[key] = text.lower() if text in _TRUTHS and not isinstance(value, str) else text
    return texts


def shown(variant: dict[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in variant.items())


def squeezed(name: str) -> str:
    return "".join(name.split()).removeprefix("&")


def _some(texts: Iterable[str]) -> str:
    every = list(texts)
    return ", ".join(every[:6]) + (f" and {len(every) - 6} more" if every[6:] else "")


def nearest(name: str, known: Iterable[str]) -> str:
    from difflib import SequenceMatcher

    ranked = sorted(known, key=lambda each: -SequenceMatcher(None, name, each).ratio())
    return "nearest: " + _some(f"`{each}`" for each in ranked) if ranked else "none was built"
