# From batchjit. A build replaces its copies of this file, so do not edit those.
"""Read an index, and choose among its variants."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

_FORMAT = 2
_TRUTHS = ("True", "False")
_ENTRY = {"name": str, "variant": dict, "file": str, "sha256": str, "kernels": dict, "images": list}


class LoadError(RuntimeError):
    """The folder is missing or damaged, or this machine cannot load what it holds."""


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


def some(texts: Iterable[str]) -> str:
    every = list(texts)
    return ", ".join(every[:6]) + (f" and {len(every) - 6} more" if every[6:] else "")


def nearest(name: str, known: Iterable[str]) -> str:
    from difflib import SequenceMatcher

    ranked = sorted(known, key=lambda each: -SequenceMatcher(None, name, each).ratio())
    return "nearest: " + some(f"`{each}`" for each in ranked) if ranked else "none was built"
