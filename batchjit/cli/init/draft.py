"""The modules that `init` has in mind, and their text, with the shared settings written once."""

import json
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

# What nvcc compiles as without -std. The manifest's own default is the strict one.
NVCC_DIALECT = "gnu++17"

_WIDTH = 100


class Folder(NamedTuple):
    path: str
    # The installed package that `path` starts from, if not the manifest's folder.
    package: str | None = None


class Settings(NamedTuple):
    """Each field is the manifest's key of that name."""

    compiler: str = "nvrtc"
    archs: tuple[str, ...] = ("sm_80", "sm_90", "compute_90")
    std: str = "c++17"
    debug: str = "off"
    lto: bool = False
    compress: str | None = None
    include_dirs: tuple[Folder, ...] = ()
    defines: tuple[str, ...] = ()
    options: tuple[str, ...] = ()


class Module(NamedTuple):
    name: str
    sources: tuple[str, ...]
    settings: Settings
    each_source: bool = False
    # Why it has this compiler.
    reason: str = ""
    # The kernel templates that the user may want to list.
    templates: tuple[str, ...] = ()


def manifest(head: str, modules: Sequence[Module], *, merge: bool = False) -> str:
    shared = _shared([module.settings for module in modules])
    # The archs are always written, since the manifest's own default is another.
    lines = [head, "[defaults]", *_changes(Settings(archs=()), shared)]
    if merge:
        lines += ["# Compile a matrix's variants together, once you add one.", "merge = true"]
    for module in modules:
        plain = re.fullmatch(r"[A-Za-z0-9_-]+", module.name)
        lines += ["", f"[modules.{module.name if plain else _value(module.name)}]"]
        reason = "".join(each if each.isprintable() else " " for each in module.reason)
        lines += ["# " + each for each in textwrap.wrap(reason, _WIDTH - 2, max_lines=2)]
        lines.append(_line("sources", module.sources))
        lines += ["each_source = true"] * module.each_source
        lines += _changes(shared, module.settings)
        if module.templates and module.settings.compiler == "nvrtc":
            wanted = ", ".join(_value(f"{kernel}<...>") for kernel in module.templates)
            lines.append("# A template is built for the arguments that you list:")
            lines.append(f"# kernels = [{wanted}]")
    return "\n".join(lines) + "\n"


def _shared(every: Sequence[Settings]) -> Settings:
    """The most that [defaults] can hold, given how a module's own settings merge with them."""
    first = every[0]
    usual: dict[str, Any] = {
        key: Counter(getattr(each, key) for each in every).most_common(1)[0][0]
        for key in ("compiler", "archs", "std", "debug", "lto")
    }
    # A module's folders are searched first, so only the last ones can be shared.
    folders = first.include_dirs
    while folders and any(each.include_dirs[-len(folders) :] != folders for each in every):
        folders = folders[1:]
    defines = set(first.defines).intersection(*(each.defines for each in every))
    # A module's options come last, and order counts, so only the first ones can be shared.
    options = first.options
    while any(each.options[: len(options)] != options for each in every):
        options = options[:-1]
    return Settings(
        **usual,
        # A module has no way to ask for the default again.
        compress=first.compress if all(each.compress for each in every) else None,
        include_dirs=folders,
        defines=tuple(each for each in first.defines if each in defines),
        options=options,
    )


def _changes(base: Settings, own: Settings) -> Iterator[str]:
    for key in Settings._fields:
        old, new = getattr(base, key), getattr(own, key)
        if key == "options":
            if added := own.options[len(base.options) :]:
                yield _line(key, added)
        elif key in ("include_dirs", "defines"):
            if added := tuple(each for each in new if each not in old):
                yield _line(key, added)
        elif new != old:
            yield _line(key, new)


def _line(key: str, value: object) -> str:
    if not isinstance(value, tuple):
        return f"{key} = {_value(value)}"
    items = [_value(each) for each in value]
    if len(line := f"{key} = [{', '.join(items)}]") <= _WIDTH:
        return line
    rows = [" "]
    for item in items:
        if len(rows[-1]) + len(item) + 2 > _WIDTH and rows[-1].strip():
            rows.append(" ")
        rows[-1] += f" {item},"
    return "\n".join([f"{key} = [", *rows, "]"])


def _value(value: object) -> str:
    if isinstance(value, Folder):
        path = _value(value.path)
        return f"{{ package = {_value(value.package)}, path = {path} }}" if value.package else path
    # A JSON string or boolean is TOML too, but for this one control character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
