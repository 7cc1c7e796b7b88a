"""`batchjit cache stats`, `prune` and `clear`."""

import argparse
import json
import sys

from batchjit import options
from batchjit.cache.store import Store
from batchjit.errors import ConfigError
from batchjit.text import counted, parse_size, show_size


def run(arguments: argparse.Namespace) -> int:
    chosen = options.resolve({"cache_dir": arguments.cache_dir})
    store = Store(chosen.cache_dir, chosen.cache_size, lambda message: None)
    if arguments.max_size is not None and arguments.action != "prune":
        raise ConfigError("--max-size goes with `cache prune`")
    facts: dict[str, object]
    if arguments.action == "stats":
        files = list(store.files())
        size = sum(status.st_size for _, status in files)
        results = sum(path.endswith(".result") for path, _ in files)
        facts = {"results": results, "files": len(files), "bytes": size}
        facts["max_bytes"] = chosen.cache_size
        text = f"{counted(results, 'result')}, {show_size(size)} of {show_size(chosen.cache_size)}"
    else:
        try:
            cap = parse_size(arguments.max_size or str(chosen.cache_size))
        except ValueError as error:
            raise ConfigError(f"--max-size: {error}") from None
        removed, size, _ = store.prune(cap) if arguments.action == "prune" else store.clear()
        facts = {"removed_files": removed, "removed_bytes": size}
        text = f"removed {counted(removed, 'file')}, {show_size(size)}"
    if arguments.json:
        print(json.dumps({"event": "cache", "folder": store.folder, **facts}))
    else:
        print(f"{store.folder}: {text}", file=sys.stderr)
    return 0
