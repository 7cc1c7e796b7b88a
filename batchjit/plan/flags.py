"""Turn a module's settings into the options of NVRTC and nvJitLink."""

import re

import msgspec

from batchjit.manifest.document import Value
from batchjit.manifest.load import Module
from batchjit.plan import aliases
from batchjit.toolchain.installation import Toolchain
from batchjit_workers.protocol import View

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


def of(module: Module, toolchain: Toolchain, view: View) -> Flags:
    settings = module.settings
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
        aliased = name.partition("/")[0] in view.aliases
        return view.locate(name).rstrip("/") if real_paths and aliased else name

    own = [seen_as(aliases.name_of(each, view)) for each in settings.include_dirs]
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
        stand_ins=seen_as(aliases.STAND_INS) if settings.std_headers else None,
        debug=debug,
        real_paths=real_paths,
    )
