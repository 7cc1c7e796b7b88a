"""Turn a module's settings into the options of its compiler, its linker and its fatbin."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator

import msgspec

from batchjit.manifest import words
from batchjit.manifest.document import Node, Value
from batchjit.manifest.load import Module
from batchjit.plan import aliases, dialect, nvcc_options, tuning
from batchjit.plan.variants import relative
from batchjit.snapshot import Snapshot
from batchjit.toolchain.installation import Toolchain
from batchjit.toolchain.nvcc import IdentifiedNvcc
from batchjit_workers.cpp.options import parse

_DEBUG = {"off": (), "lines": ("-lineinfo",), "full": ("-G",)}
_OPTIONS_FILE = re.compile(r"(-Xptxas=)?(?:--options-file|-optf)[= ]+(.*)")
_MAX_NESTED_FILES = 8
# The one other file that code generation reads.
_CONTROLS = re.compile(r"(-Xptxas=--?apply-controls=)(.*)")
_RELOCATABLE = re.compile(
    r"-dc|--device-c|-ewp|--extensible-whole-program|(?:-rdc|--relocatable-device-code)[= ]+true"
)
_WITH_TILES = re.compile(r"--?enable-tile")
_ONLY_TILES = re.compile(r"--?tile-only")


class Flags(msgspec.Struct, frozen=True):
    compile: tuple[str, ...]
    link: tuple[str, ...]
    # The digests of the files that the linker's options name.
    link_files: tuple[str | None, ...]
    # For ptxas, when the driver compiles a PTX image.
    driver: str
    # Whether the options ask for code that another build will link.
    relocatable: bool
    stand_ins: str | None
    debug: bool
    # Whether the compiler must see real paths in place of aliases.
    real_paths: bool
    # None for NVRTC.
    nvcc: IdentifiedNvcc | None


def macro_text(value: Value) -> str:
    return "1" if value is True else str(value)


def of(
    module: Module, toolchain: Toolchain, snapshot: Snapshot, notice: Callable[[str], None]
) -> Flags:
    settings, view = module.settings, snapshot.view

    def as_a_shell_does(text: str) -> list[str]:
        found = shlex.split(text)
        if quoted := dialect.read_otherwise_by_nvcc(text, found):
            notice(f"a file of options gives {quoted}, which nvcc would unquote in another way")
        return found

    def written(key: str) -> list[str]:
        node = settings.nodes.get(key, module.node)
        return list(_expanded(getattr(settings, key), node, snapshot, as_a_shell_does))

    nvcc = None
    if settings.compiler == "nvcc":
        node = settings.nodes.get("options", module.node)
        acting, nvcc = nvcc_options.read(given(module, snapshot), node, view.root, toolchain)
    else:
        acting, idle = dialect.sort(written("options"))
        if idle:
            notice(f"leaving out {' '.join(dict.fromkeys(idle))}: no effect on device code")
        acting = [re.sub(r"^-isystem[= ]+", "-I", option) for option in acting]
    for option in filter(_WITH_TILES.fullmatch, acting):
        notice(
            f"module `{module.name}` has `{option}`, but its tile kernels are left out, since"
            " batchjit packs no Tile IR; write --simt-only instead"
        )
    for option in filter(_ONLY_TILES.fullmatch, acting):
        settings.nodes.get("options", module.node).fail(
            f"`{option}` cannot be given here: the fatbin would lack the tile kernels, since"
            " batchjit packs no Tile IR; remove it, or write --simt-only to build all the others"
        )
    # Only here does each option set one macro: files are read in, and nvcc's lists are split.
    acting = [option for option in acting if _macro_set_by(option) not in settings.commanded]
    tuned = tuning.Tuning((*_DEBUG[settings.debug], *acting))
    real_paths = tuned.has_debug_info or not (nvcc or toolchain.abilities.traced)

    def seen_as(name: str) -> str:
        aliased = name.partition("/")[0] in view.aliases
        return view.locate(name).rstrip("/") if real_paths and aliased else name

    own = [seen_as(aliases.name_of(each, view)) for each in settings.include_dirs]
    defines = [
        f"-D{name}{parameters}={macro_text(value)}"
        for name, (parameters, value) in settings.defines.items()
        if value is not False and name not in module.macros
    ]
    has_std = any(re.match(r"--?std[= ]", option) for option in acting)
    link = tuning.net((*tuned.for_linker(), *written("link_options")))
    return Flags(
        compile=(
            *([] if has_std else _standard(settings.std, settings.compiler)),
            # It changes the bytes, so it is always on.
            "-Xptxas=-v",
            *(f"-I{folder}" for folder in dict.fromkeys(own)),
            *defines,
            *tuned.options,
            *(f"-I{seen_as(alias)}" for alias in toolchain.installation.headers if not nvcc),
        ),
        link=tuple(_CONTROLS.sub(lambda m: m[1] + view.locate(m[2]), each) for each in link),
        link_files=tuple(snapshot.state(m[2]) for each in link if (m := _CONTROLS.match(each))),
        driver=tuning.Tuning((*tuned.options, *written("link_options"))).for_driver(),
        relocatable=any(map(_RELOCATABLE.fullmatch, acting)) or "-r" in link,
        stand_ins=seen_as(aliases.STAND_INS) if settings.std_headers and not nvcc else None,
        debug=tuned.has_debug_info,
        real_paths=real_paths,
        nvcc=nvcc,
    )


def _standard(std: str, compiler: str) -> list[str]:
    """Neither compiler takes a GNU dialect. That is a matter for nvcc's preprocessor alone."""
    strict = std.replace("gnu", "c")
    for_gcc = [f"-Xcompiler=-std={std}"] if compiler == "nvcc" and std != strict else []
    return [f"-std={strict}", *for_gcc]


def given(module: Module, snapshot: Snapshot) -> list[str]:
    """A module's `options`, with nvcc's variables, and with each file of options read in."""
    settings = module.settings
    node = settings.nodes.get("options", module.node)
    if settings.compiler != "nvcc":
        return list(_expanded(settings.options, node, snapshot, shlex.split))
    options = nvcc_options.with_variables(settings.options)
    return list(_expanded(options, node, snapshot, dialect.in_a_file))


def _macro_set_by(option: str) -> str | None:
    kind, value = parse(option) or ("", "")
    name = re.match(r"\s*(\w+)", value)
    return name[1] if name and kind in ("-D", "-U") else None


def _expanded(
    options: Iterable[str],
    node: Node,
    snapshot: Snapshot,
    split: Callable[[str], list[str]],
    depth: int = 0,
) -> Iterator[str]:
    """The options, with each file of options read in, which makes that file an input."""
    for option in options:
        found = _OPTIONS_FILE.fullmatch(option)
        if not found:
            yield option
            continue
        for name in found[2].split(","):
            data = snapshot.content(relative(name, snapshot.view.root))
            if data is None:
                node.fail(f"{name} cannot be read; paths are relative to the manifest")
            if depth == _MAX_NESTED_FILES:
                node.fail(f"{name} is nested over {depth} deep; see whether it names itself")
            try:
                inner = split(data.decode(errors="replace"))
            except ValueError as error:
                node.fail(f"{name} is no list of options: {str(error).lower()}; correct it")
            inner = ["-Xptxas", " ".join(inner)] if found[1] and inner else inner
            yield from _expanded(words.joined(inner), node, snapshot, split, depth + 1)
