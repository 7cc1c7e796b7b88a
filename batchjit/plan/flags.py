"""Turn a module's settings into the options of NVRTC and nvJitLink."""

import importlib.util
import os
import re

import msgspec

from batchjit.manifest.document import Value
from batchjit.manifest.load import Module
from batchjit.manifest.settings import IncludeDir
from batchjit.plan.variants import relative
from batchjit.snapshot import Snapshot
from batchjit.toolchain.installation import Toolchain

STAND_INS = "<std>"
STAND_INS_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "std_headers")

_DEBUG = {"off": (), "lines": ("-lineinfo",), "full": ("-G",)}
# Options that act on code generation, which the linker does for LTO-IR and PTX.
_FOLLOWED = [
    (r"-G|--device-debug", "-g"),
    (r"-lineinfo|--generate-line-info", "-lineinfo"),
    (r"--?maxrregcount[= ]+(\d+)", r"-maxrregcount=\1"),
    (r"(?:-Xptxas|--ptxas-options)[= ]+(.*)", r"-Xptxas=\1"),
    (r"--?fmad[= ]+(?:false|0)", "-fma=0"),
    (r"--?ftz[= ]+(?:true|1)", "-ftz=1"),
    (r"--?prec-(div|sqrt)[= ]+(?:false|0)", r"-prec-\1=0"),
]


class Flags(msgspec.Struct, frozen=True):
    compile: tuple[str, ...]
    link: tuple[str, ...]
    stand_ins: str | None
    debug: bool
    # Whether the compiler must see real paths in place of aliases.
    real_paths: bool


def macro_text(value: Value) -> str:
    return "1" if value is True else str(value)


def of(module: Module, toolchain: Toolchain, snapshot: Snapshot) -> Flags:
    settings, aliases = module.settings, snapshot.view.aliases
    aliases.update(toolchain.installation.headers)
    aliases[STAND_INS] = STAND_INS_FOLDER
    chosen = (*_DEBUG[settings.debug], *settings.options)
    followed = [
        found.expand(replacement)
        for option in chosen
        for pattern, replacement in _FOLLOWED
        if (found := re.fullmatch(pattern, option))
    ]
    debug = "-g" in followed or "-lineinfo" in followed
    real_paths = debug or not toolchain.abilities.traced

    def seen_as(name: str) -> str:
        aliased = name.partition("/")[0] in aliases
        return snapshot.view.locate(name).rstrip("/") if real_paths and aliased else name

    own = [seen_as(_folder(each, snapshot)) for each in settings.include_dirs]
    defines = [
        f"-D{name}{parameters}={macro_text(value)}"
        for name, (parameters, value) in settings.defines.items()
        if value is not False and name not in module.macros
    ]
    has_std = any(re.match(r"--?std[= ]", option) for option in settings.options)
    return Flags(
        compile=(
            *([] if has_std else [f"-std={settings.std}"]),
            # It changes the bytes, so it is always on.
            "-Xptxas=-v",
            *(f"-I{folder}" for folder in dict.fromkeys(own)),
            *defines,
            *chosen,
            *(f"-I{seen_as(alias)}" for alias in toolchain.installation.headers),
        ),
        link=(*dict.fromkeys(followed), *settings.link_options),
        stand_ins=seen_as(STAND_INS) if settings.std_headers else None,
        debug=debug,
        real_paths=real_paths,
    )


def _folder(include: IncludeDir, snapshot: Snapshot) -> str:
    if not include.package:
        return relative(include.path, snapshot.view.root)
    alias, path = f"<package:{include.package}>", relative(include.path, "/")
    places = _package_folders(include.package)
    if not places:
        include.node.fail(
            f"the package `{include.package}` is not installed; install it, and give the name"
            " that Python imports it by"
        )
    found = [place for place in places if os.path.isdir(f"{place}/{path}")]
    if not found:
        include.node.fail(f"{places[0]} has no folder `{path}`; correct `path`")
    # A namespace package may lie in several places, each with folders of its own.
    if snapshot.view.aliases.setdefault(alias, found[0]) != found[0]:
        alias = f"<package:{include.package}:{places.index(found[0])}>"
        snapshot.view.aliases[alias] = found[0]
    return alias if path == "." else f"{alias}/{path}"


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
