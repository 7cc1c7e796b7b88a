"""`jit = true`: one archive of all that a later compile needs from the project.

It is a single file so that it appears at once, has a checksum, and matches no glob in `sources`.
"""

import io
import json
import os
import zipfile
from typing import Any, NamedTuple

from batchjit.errors import ConfigError
from batchjit.manifest import load
from batchjit.options import Options
from batchjit.plan import reachable, variants
from batchjit.run.control import Outdated
from batchjit.snapshot import Snapshot
from batchjit_workers.files import digest

FORMAT = 1
_HEAD, _FILES = "manifest.json", "project"
# The keys whose values are paths.
_PATHS = ("sources", "source", "include_dirs", "recorded")


class Unpacked(NamedTuple):
    origin: load.Origin
    # The options of the build that decide what a compile gives.
    options: dict[str, Any]
    # All that was written.
    paths: list[str]


def pack(manifest: load.Manifest, options: Options, snapshot: Snapshot) -> bytes:
    root = manifest.root
    names = {os.path.relpath(path, root) for path in reachable.files([manifest])}
    names.update(n for n in snapshot.users_names() if snapshot.states[n] and n[0] not in "</")
    names.discard(os.path.basename(manifest.path))
    for name in snapshot.sources():
        if name.startswith("/") and not name.endswith("/libcudadevrt.a"):
            manifest.node.child("jit").fail(
                f"cannot carry {name}; name it by a path relative to the manifest"
            )
    contents = {}
    for name in sorted(names):
        path = os.path.normpath(f"{root}/{name}")
        # An #include of a macro could name any header, but not one that this build writes.
        if name not in snapshot.states and os.path.dirname(path) == snapshot.out != root:
            continue
        data = snapshot.content(name, binary=bool(variants.link_kind(name)))
        if data is not None:
            if digest(data) != snapshot.state(name):
                raise Outdated(name)
            contents[path] = data
    top = os.path.commonpath([root, *map(os.path.dirname, contents)])
    head = {
        "format": FORMAT,
        "root": os.path.relpath(root, top),
        "options": {"profile": options.profile, "define": options.define},
        "manifest": _relative({**manifest.node.value, "out": "."}, root, is_path=False),
    }
    files = {f"{_FILES}/{os.path.relpath(path, top)}": data for path, data in contents.items()}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writing:
        for name, data in ({_HEAD: json.dumps(head, indent=1).encode()} | files).items():
            # Stored and undated, so that its bytes depend on nothing else. A wheel compresses it.
            writing.writestr(zipfile.ZipInfo(name), data)
    return archive.getvalue()


def _relative(value: Any, root: str, *, is_path: bool) -> Any:
    """The manifest, with no path that leads into the project where it was built."""
    if isinstance(value, dict):
        return {
            key: each
            if key in ("matrix", "defines")
            else _relative(each, root, is_path=key in _PATHS)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [_relative(each, root, is_path=is_path) for each in value]
    return variants.relative(value, root) if is_path and isinstance(value, str) else value


def unpack(data: bytes, folder: str) -> Unpacked:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        head = json.loads(archive.read(_HEAD))
        if head["format"] > FORMAT:
            raise ConfigError(
                f"the package's sources have format {head['format']}, from a newer batchjit;"
                " upgrade batchjit"
            )
        paths = [archive.extract(each, folder) for each in archive.infolist()]
    root = os.path.normpath(f"{folder}/{_FILES}/{head['root']}")
    os.makedirs(root, exist_ok=True)
    origin = load.Origin(f"{root}/{load.IN_MEMORY}", head["manifest"])
    return Unpacked(origin, head["options"], [root, *paths])
