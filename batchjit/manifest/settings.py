"""The settings that `[defaults]`, a module and a profile share, and how they merge."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from batchjit.manifest import words
from batchjit.manifest.document import Node, Value
from batchjit.manifest.matrix import IDENTIFIER
from batchjit.text import parse_size
from batchjit.toolchain import archs
from batchjit.toolchain.archs import Choice
from batchjit_workers.arch import Arch

LIMITS = ("registers", "spill_bytes", "stack_bytes", "static_shared_bytes", "file_bytes")

_USUAL_GROUP, _LARGEST_GROUP = 32, 4096
_MACRO = re.compile(rf"({IDENTIFIER.pattern})(\([\w\s,.]*\))?")


class IncludeDir(msgspec.Struct, frozen=True):
    node: Node
    path: str
    package: str | None = None


class Settings(msgspec.Struct, frozen=True):
    compiler: str = "nvrtc"
    archs: tuple[Choice, ...] = ("all-major",)
    include_dirs: tuple[IncludeDir, ...] = ()
    # By name: the parameter list, if any, and the value.
    defines: dict[str, tuple[str, Value]] = {}
    std: str = "c++17"
    options: tuple[str, ...] = ()
    link_options: tuple[str, ...] = ()
    debug: str = "off"
    lto: bool = False
    base_arch: Arch | None = None
    pch: bool = True
    # The most variants that share a compile and a fatbin.
    merge: int = 1
    # Whether a variant that fails is left out.
    optional: bool = False
    std_headers: bool = True
    compress: str | None = None
    # None lifts an inherited limit.
    limits: dict[str, int | None] = {}
    # "gpus": a tuple of Arch; "cuda_driver": (major, minor).
    supports: dict[str, Any] = {}
    # The macros of the command line's -D, on which `options` have no say.
    commanded: frozenset[str] = frozenset()
    # Where each setting was last written, and under `setting.part` each part of one that merges.
    nodes: dict[str, Node] = {}

    @property
    def uses_pch(self) -> bool:
        return self.pch and self.compiler == "nvrtc"

    def overridden(self, fields: Mapping[str, Node]) -> "Settings":
        nodes = {name: node for name, node in fields.items() if name in READERS}
        changes: dict[str, Any] = {"nodes": self.nodes | nodes}
        for name, node in nodes.items():
            old, new = getattr(self, name), READERS[name](node)
            if name in ("options", "limits", "supports"):
                changes["nodes"] |= {f"{name}.{part}": node for part in new}
            if name in ("options", "link_options"):
                new = old + new
            elif name == "include_dirs":
                new = new + old
            elif isinstance(new, dict):
                new = old | new
            changes[name] = new
        return msgspec.structs.replace(self, **changes)

    def defining(self, macros: dict[str, tuple[str, Value]]) -> "Settings":
        defines = self.defines | macros
        return msgspec.structs.replace(self, defines=defines, commanded=frozenset(macros))


def _archs(node: Node) -> tuple[Choice, ...]:
    choices = tuple(choice for item in node.items() for choice in item.parsed(archs.parse))
    if not choices:
        node.fail('names no arch; write one like "sm_80"')
    return choices


def _base_arch(node: Node) -> Arch | None:
    if node.value is False:
        return None
    arch, *others = _archs(node)
    if others or not isinstance(arch, Arch):
        node.fail('expected one arch, like "compute_80"')
    return arch._replace(kind="compute")


def _include_dirs(node: Node) -> tuple[IncludeDir, ...]:
    found = []
    for item in node.items():
        if not isinstance(item.value, dict):
            found.append(IncludeDir(item, item.string()))
            continue
        fields = item.table(["package", "path"])
        if "package" not in fields:
            item.fail('`package` is missing; write { package = "cupy", path = "_core/include" }')
        path = fields["path"].string() if "path" in fields else "."
        found.append(IncludeDir(item, path, fields["package"].string()))
    return tuple(found)


def _macro(head: str, value: Value) -> tuple[str, tuple[str, Value]]:
    if not (found := _MACRO.fullmatch(head.strip())):
        raise ValueError(f"`{head}` is not a macro name; write NAME, NAME=value or NAME(x)=value")
    return found[1], (found[2] or "", value)


def parse_define(text: str) -> tuple[str, tuple[str, Value]]:
    """An item of `Settings.defines`, from what would follow -D."""
    if re.search(r"[\0\r\n]", text):
        raise ValueError("a line break or NUL cannot stand here; write the value on one line")
    head, equals, value = text.partition("=")
    return _macro(head, value.strip() if equals else True)


def _defines(node: Node) -> dict[str, tuple[str, Value]]:
    def macro(item: Node) -> tuple[str, tuple[str, Value]]:
        try:
            if isinstance(node.value, dict):
                return _macro(str(item.key[-1]), item.scalar())
            return parse_define(item.string())
        except ValueError as error:
            item.fail(str(error))

    return dict(map(macro, node.table().values() if isinstance(node.value, dict) else node.items()))


def _std(node: Node) -> str:
    found = re.fullmatch(r"(?:(c|gnu)\+\+)?(\d\d)", str(node.scalar()).lower())
    if not found:
        node.fail('expected a C++ standard, like "c++17", "c++20" or "gnu++17"')
    return f"{found[1] or 'c'}++{found[2]}"


def _merge(node: Node) -> int:
    if isinstance(node.value, bool):
        return _USUAL_GROUP if node.value else 1
    if type(node.value) is not int or not 1 <= node.value <= _LARGEST_GROUP:
        node.fail(
            f"expected true, false, or the most variants in a group, from 1 to {_LARGEST_GROUP}"
        )
    return node.value


def _limits(node: Node) -> dict[str, int | None]:
    limits: dict[str, int | None] = {}
    for name, child in node.table(LIMITS).items():
        if child.value is False or (type(child.value) is int and child.value >= 0):
            limits[name] = None if child.value is False else child.value
        elif isinstance(child.value, str) and name != "registers":
            limits[name] = child.parsed(parse_size)
        else:
            child.fail("expected a whole number from 0 up, or false to lift the limit")
    return limits


def _supports(node: Node) -> dict[str, Any]:
    fields, found = node.table(["gpus", "cuda_driver"]), dict[str, Any]()
    if gpus := fields.get("gpus"):
        choices = _archs(gpus) if gpus.value != [] else ()
        numbers = [choice.number for choice in choices if isinstance(choice, Arch)]
        if len(numbers) < len(choices):
            gpus.fail('name each GPU, like "sm_80"')
        found["gpus"] = tuple(Arch("sm", number) for number in dict.fromkeys(numbers))
    if driver := fields.get("cuda_driver"):
        version = re.fullmatch(r"(\d\d)(?:\.(\d+))?(?:\.\d+)?", str(driver.scalar()))
        if not version:
            driver.fail('expected the CUDA version that nvidia-smi shows, like "12.4"')
        found["cuda_driver"] = (int(version[1]), int(version[2] or 0))
    return found


READERS: dict[str, Callable[[Node], Any]] = {
    "compiler": lambda node: node.choice(["nvrtc", "nvcc"]),
    "archs": _archs,
    "include_dirs": _include_dirs,
    "defines": _defines,
    "std": _std,
    "options": words.read,
    "link_options": words.read,
    "debug": lambda node: node.choice(["off", "lines", "full"]),
    "lto": Node.boolean,
    "base_arch": _base_arch,
    "pch": Node.boolean,
    "merge": _merge,
    "optional": Node.boolean,
    "std_headers": Node.boolean,
    "compress": lambda node: node.choice(["none", "speed", "balance", "size"]),
    "limits": _limits,
    "supports": _supports,
}
