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
    found = {manifest.path, *reachable.files([manifest, *profiles])}
    names = sorted({os.path.relpath(path, package.root) for path in found})
    if outside := [name for name in names if name.startswith("../")]:
        warn(f"batchjit: an sdist cannot carry {outside[0]}, which is outside the project")
    return [name for name in names if name not in outside]
