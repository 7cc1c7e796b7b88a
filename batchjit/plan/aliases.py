"""The names under which the compiler sees folders outside the project.

`<cccl>/cub/cub.cuh` is the same name on every machine, so no path reaches a binary or a key.
"""

import contextlib
import importlib.util
import os

from batchjit.errors import ConfigError
from batchjit.manifest.load import Manifest
from batchjit.manifest.settings import IncludeDir
from batchjit.plan.variants import relative
from batchjit.snapshot import PACKAGE_ALIAS
from batchjit.toolchain import nvcc
from batchjit.toolchain.installation import Installation
from batchjit_workers.protocol import NVCC_ALIAS, View

STAND_INS = "<std>"
STAND_INS_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "std_headers")


def view_of(manifest: Manifest, installation: Installation) -> View:
    aliases = installation.headers | {STAND_INS: STAND_INS_FOLDER}
    if any(module.settings.compiler == "nvcc" for module in manifest.modules):
        # That is an error only once such a module is to be built.
        with contextlib.suppress(ConfigError):
            aliases[NVCC_ALIAS] = nvcc.root_of(nvcc.locate(installation.wanted)[0])
    includes = (each for module in manifest.modules for each in module.settings.include_dirs)
    for package, path in dict.fromkeys((each.package, each.path) for each in includes):
        places = _package_folders(package) if package else []
        place = _holding(places, path)
        # A namespace package may lie in several places, each with folders of its own.
        if place and aliases.setdefault(f"{PACKAGE_ALIAS}{package}>", place) != place:
            aliases[f"{PACKAGE_ALIAS}{package}:{places.index(place)}>"] = place
    return View(manifest.root, aliases)


def name_of(include: IncludeDir, view: View) -> str:
    """An include folder, as the compiler sees it."""
    if not include.package:
        return relative(include.path, view.root)
    path, places = relative(include.path, "/"), _package_folders(include.package)
    if not places:
        include.node.fail(
            f"the package `{include.package}` is not installed; install it, and give the name"
            " that Python imports it by"
        )
    place = _holding(places, path)
    if not place:
        include.node.fail(f"{places[0]} has no folder `{path}`; correct `path`")
    alias = f"{PACKAGE_ALIAS}{include.package}>"
    if view.aliases.get(alias) != place:
        alias = f"{PACKAGE_ALIAS}{include.package}:{places.index(place)}>"
    return alias if path == "." else f"{alias}/{path}"


def _holding(places: list[str], path: str) -> str | None:
    return next((each for each in places if os.path.isdir(f"{each}/{relative(path, '/')}")), None)


def _package_folders(name: str) -> list[str]:
    """Where a package lies, found without running any of it."""
    top, *inner = name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return []
    places = [
        os.path.join(each, *inner) for each in (spec and spec.submodule_search_locations) or ()
    ]
    return [os.path.abspath(place) for place in places if os.path.isdir(place)]
