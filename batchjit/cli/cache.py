"""`batchjit cache stats`, `prune` and `clear`."""

import argparse
import json
import sys
from collections import Counter

import msgspec

from batchjit import options
from batchjit.cache import calls
from batchjit.cache.eviction import Evicted, total_bytes
from batchjit.cache.pchs import PchStore
from batchjit.cache.store import Store
from batchjit.errors import ConfigError
from batchjit.text import counted, parse_size, show_size


def run(arguments: argparse.Namespace) -> int:
    chosen = options.resolve({"cache_dir": arguments.cache_dir})
    store = Store(chosen.cache_dir, chosen.cache_size, lambda message: None)
    pchs = PchStore(chosen.cache_dir, chosen.pch_size, lambda message: None)
    if arguments.max_size is not None and arguments.action != "prune":
        raise ConfigError("--max-size goes with `cache prune`")
    if arguments.action == "stats":
        sizes, text = _stats(store, pchs, chosen)
        launched = calls.read(store)
        facts: dict[str, object] = {**sizes, "launcher": msgspec.to_builtins(launched)}
        text += _of_the_launcher(launched)
    else:
        if arguments.action == "clear":
            evicted = [pchs.prune(0), store.clear()]
        elif arguments.max_size:
            evicted = _shrink(store, pchs, arguments.max_size)
        else:
            evicted = [pchs.prune(chosen.pch_size), store.prune(chosen.cache_size)]
        removed, size = sum(each.files for each in evicted), sum(each.bytes for each in evicted)
        facts = {"removed_files": removed, "removed_bytes": size}
        text = f"removed {counted(removed, 'file')}, {show_size(size)}"
    if arguments.json:
        print(json.dumps({"event": "cache", "folder": store.folder, **facts}))
    else:
        print(f"{store.folder}: {text}", file=sys.stderr)
    return 0


def _stats(store: Store, pchs: PchStore, chosen: options.Options) -> tuple[dict[str, int], str]:
    files, pch_files = list(store.files()), pchs.files()
    facts = {
        "results": sum(path.endswith(".result") for path, _ in files),
        "files": len(files),
        "bytes": total_bytes(files),
        "max_bytes": chosen.cache_size,
        "pchs": sum(path.endswith(".pch") for path, _ in pch_files),
        "pch_bytes": total_bytes(pch_files),
        "max_pch_bytes": chosen.pch_size,
    }
    return facts, (
        f"{counted(facts['results'], 'result')}, {show_size(facts['bytes'])} of"
        f" {show_size(chosen.cache_size)}; {counted(facts['pchs'], 'precompiled header')},"
        f" {show_size(facts['pch_bytes'])} of {show_size(chosen.pch_size)}"
    )


def _of_the_launcher(launched: calls.Calls) -> str:
    if launched == calls.Calls():
        return ""
    lines = [
        f"batchjit-nvcc: {launched.hit} hit, {launched.reused} kept their device code,"
        f" {launched.compiled} compiled, {launched.passed_on} passed on to nvcc",
        *(f"  {n} passed on: {why}" for why, n in Counter(launched.reasons).most_common()),
        *(f"  {n} had a warning: {said}" for said, n in Counter(launched.warnings).most_common()),
    ]
    return "".join(f"\n{line}" for line in lines)


def _shrink(store: Store, pchs: PchStore, max_size: str) -> list[Evicted]:
    """Bring the two together down to that size. No result goes while a PCH is left."""
    try:
        size = parse_size(max_size)
    except ValueError as error:
        raise ConfigError(f"--max-size: {error}") from None
    return [pchs.prune(max(size - total_bytes(store.files()), 0)), store.prune(size)]
