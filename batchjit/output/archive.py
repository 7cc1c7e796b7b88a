"""`jit-sources.zip`: a manifest, the options of its build, and the project's files.

It is a single file so that it appears at once, has a checksum, and matches no glob in `sources`.
"""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from batchjit.errors import ConfigError
from batchjit.manifest import load
from batchjit.output.layout import TOP, Layout

# Format 2 adds `links`. An archive without any has format 1, which more releases can read.
FORMAT = 2
_HEAD = "manifest.json"
# Without this in its place, a compile would go on to another header of that name.
_LEFT_BEHIND = (
    '#error "the package does not carry this header, since no #include in its project names it;'
    ' add one there, which may stand under #if 0, and build the package again"\n'
)


class Unpacked(NamedTuple):
    origin: load.Origin
    # The options of the build that decide what a compile gives.
    options: dict[str, Any]
    # All that was written.
    paths: list[str]


def pack(
    manifest: dict[str, Any], options: dict[str, Any], layout: Layout, contents: dict[str, bytes]
) -> bytes:
    """`contents` is by name. Of the layout's other files, only the place is kept."""
    head = {
        "format": FORMAT if layout.links else 1,
        "root": os.path.relpath(f"/{layout.root}", f"/{TOP}"),
        "options": options,
        "manifest": manifest,
        "links": dict(sorted(layout.links.items())),
        "left_behind": sorted(at for at, name in layout.files.items() if name not in contents),
    }
    members = {at: contents[name] for at, name in layout.files.items() if name in contents}
    members |= {f"{each}/": b"" for each in layout.empty_folders()}
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        # Stored and undated, so that its bytes depend on nothing else. A wheel compresses it.
        archive.writestr(zipfile.ZipInfo(_HEAD), json.dumps(head, indent=1))
        for place in sorted(members):
            archive.writestr(zipfile.ZipInfo(place), members[place])
    return data.getvalue()


def unpack(data: bytes, folder: str) -> Unpacked:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        head = json.loads(archive.read(_HEAD))
        if head["format"] > FORMAT:
            raise ConfigError(
                f"the package's sources have format {head['format']}, from a newer batchjit;"
                " upgrade batchjit"
            )
        paths = [archive.extract(each, folder) for each in archive.infolist()]

    def made_room_for(place: str) -> Path:
        paths.append(f"{folder}/{place}")
        os.makedirs(os.path.dirname(paths[-1]), exist_ok=True)
        return Path(paths[-1])

    for place in head.get("left_behind", ()):
        made_room_for(place).write_text(_LEFT_BEHIND)
    for place, target in head.get("links", {}).items():
        made_room_for(place).symlink_to(os.path.abspath(f"{folder}/{target}"))
    root = os.path.normpath(f"{folder}/{TOP}/{head['root']}")
    os.makedirs(root, exist_ok=True)
    origin = load.Origin(f"{root}/{load.IN_MEMORY}", head["manifest"])
    return Unpacked(origin, head["options"], [root, *paths])
