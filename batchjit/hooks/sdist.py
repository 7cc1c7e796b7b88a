"""The files that an sdist needs, so that it builds for any arch list and any profile."""

import os
from collections.abc import Callable

from batchjit.hooks.package import Package
from batchjit.manifest import load
from batchjit.plan import reachable


def files(package: Package, warn: Callable[[str], object]) -> list[str]:
    """The manifest, its sources and their headers, relative to the project."""
    manifest = package.manifest
    profiles = (load.load(manifest.path, name) for name in manifest.node.value.get("profiles", ()))
    found = {manifest.path}
    for name in sorted(reachable.Search([manifest, *profiles]).files):
        path = f"{manifest.root}/{name}"
        # An sdist has a copy in place of each link, and `..` leads elsewhere from there.
        if os.path.realpath(path) == os.path.realpath(os.path.normpath(path)):
            found.add(path)
        else:
            warn(
                f"batchjit: an sdist cannot carry {name}, which has `..` after a symbolic link;"
                " name the folder that the link leads to"
            )
    names = sorted({os.path.relpath(path, package.root) for path in found})
    if outside := [name for name in names if name.startswith("../")]:
        warn(f"batchjit: an sdist cannot carry {outside[0]}, which is outside the project")
    return [name for name in names if name not in outside]
