"""Find a manifest and read it into modules."""

import os
import re
import stat
from collections.abc import Mapping
from typing import Any

import msgspec

from batchjit.errors import ConfigError, suggest
from batchjit.manifest import document
from batchjit.manifest.document import Node
from batchjit.manifest.matrix import Matrix, check_placeholders
from batchjit.manifest.settings import READERS, Settings
from batchjit.text import show_size, shown
from batchjit.toolchain.archs import Choice
from batchjit.toolchain.installation import parse_cuda
from batchjit_workers.files import read_file

_TOP_LEVEL = ["name", "out", "cuda", "emit", "jit", "recorded", "defaults", "modules", "profiles"]
_MODULE = [
    "sources",
    "each_source",
    "code",
    "kernels",
    "matrix",
    "exclude",
    "where",
    "macros",
    "libraries",
]
# In messages, the name of a manifest that has no file.
IN_MEMORY = "<manifest>"
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


class Kernel(msgspec.Struct, frozen=True):
    name: Node
    matrix: Matrix
    source: Node | None = None


class Module(msgspec.Struct, frozen=True):
    name: str
    node: Node
    sources: tuple[Node, ...]
    each_source: bool
    code: Node | None
    kernels: tuple[Kernel, ...]
    matrix: Matrix
    macros: frozenset[str]
    libraries: tuple[Node, ...]
    settings: Settings
    # A list that the module wrote itself, which a profile or --arch only filters.
    own_archs: tuple[Choice, ...] | None
    profile_archs: tuple[Choice, ...] | None

    @property
    def is_generated(self) -> bool:
        """Whether a program gave its text to `compile`, so that it stands in no manifest."""
        return not self.node.key

    @property
    def title(self) -> str:
        """What messages call it. All generated sources have one `name`."""
        return self.node.file if self.is_generated else self.name


class Manifest(msgspec.Struct, frozen=True):
    path: str
    root: str
    name: str
    out: str
    cuda: str | None
    emit: tuple[str, ...]
    modules: tuple[Module, ...]
    jit: bool
    recorded: Node | None
    # All of it, as it was written.
    node: Node


class Generated(msgspec.Struct, frozen=True):
    """A source that a program gives to `compile`."""

    # What messages call it, in place of a file's name.
    label: str
    # Its `code`, `kernels` and `defines`, as in a module.
    table: dict[str, Any]


class Origin(msgspec.Struct, frozen=True):
    """Where a manifest is: in a file, or in `table`. Then `path` only names it and its folder."""

    path: str
    table: dict[str, Any] | None = None
    # Only for `jit`, whose manifest needs no modules. If there are any, they take their place.
    generated: tuple[Generated, ...] | None = None

    def load(self, profile: str | None) -> Manifest:
        return load(self.path, profile, self.table, self.generated)


def origin(
    given: "str | os.PathLike[str] | Mapping[str, Any] | None",
    root: "str | os.PathLike[str] | None",
) -> Origin:
    if not isinstance(given, Mapping):
        if root is not None:
            raise ConfigError("`root` is for a manifest given as a dict; a file's is its folder")
        return Origin(find(None if given is None else os.fspath(given)))
    folder = os.path.abspath(os.path.expanduser(root or "."))
    if not os.path.isdir(folder):
        raise ConfigError(f"root: {folder} is not a folder; name the one that holds the sources")
    path = os.path.join(folder, IN_MEMORY)
    return Origin(path, document.copied(path, given))


def find(given: str | None) -> str:
    """The manifest's absolute path, from a file, a folder, or a search upward."""
    folder = start = os.path.abspath(given or ".")
    if stat.S_ISREG(_mode(start)):
        return start
    if not stat.S_ISDIR(_mode(start)):
        raise ConfigError(f"{given}: no such file or folder; name a manifest, or its folder")
    while True:
        own, project = os.path.join(folder, "batchjit.toml"), os.path.join(folder, "pyproject.toml")
        if stat.S_ISREG(_mode(own)):
            return own
        if b"batchjit" in (read_file(project) or b"") and _section(_read(project)):
            return project
        if given or folder == os.path.dirname(folder):
            break
        folder = os.path.dirname(folder)
    raise ConfigError(
        f"no batchjit.toml, or pyproject.toml with [tool.batchjit], in {start}"
        f"{'' if given else ' or above it'}; `batchjit init` writes one"
    )


def _mode(path: str) -> int:
    """0 if nothing is there. A path that may not be searched raises, and so gives its cause."""
    try:
        return os.stat(path).st_mode
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return 0


def _read(path: str) -> Node:
    if os.path.isfile(path) and os.path.getsize(path) > document.MAX_BYTES:
        limit = show_size(document.MAX_BYTES)
        raise ConfigError(f"{shown(path)}: larger than {limit}; move inline code into files")
    data = read_file(path)
    if data is None:
        raise ConfigError(f"{shown(path)}: cannot be read; check that it exists and is readable")
    return document.parse(path, data)


def _section(top: Node) -> Node | None:
    tool = top.value.get("tool")
    if isinstance(tool, dict) and "batchjit" in tool:
        return top.child("tool").child("batchjit")
    return None


def load(
    path: str,
    profile: str | None = None,
    table: dict[str, Any] | None = None,
    generated: tuple[Generated, ...] | None = None,
) -> Manifest:
    top = _read(path) if table is None else Node(path, "", table)
    if os.path.basename(path) == "pyproject.toml":
        whole, top = top, _section(top) or top.fail("has no [tool.batchjit] table; add one")
        for key in whole.table().keys() & {"defaults", "modules", "profiles"}:
            whole.child(key).fail(f"in this file it belongs under [tool.batchjit.{key}]")
    if misplaced := READERS.keys() & top.table().keys():
        fix = "move it under [defaults], a module or a profile"
        top.child(min(misplaced)).fail(f"this is a setting; {fix}")
    fields = top.table(_TOP_LEVEL)
    if "name" not in fields:
        top.fail('`name` is missing; add a line like name = "mykernels" at the top')
    if not _NAME.fullmatch(fields["name"].string()):
        fields["name"].fail("use up to 100 letters, digits, `_`, `-` and `.`: it names files")
    modules = list(fields["modules"].table().items()) if "modules" in fields else []
    if generated:
        # Under one name, so that a source has the same key in whatever company it comes.
        modules = [("code", Node(each.label, "", each.table)) for each in generated]
    if not modules and generated is None:
        top.fail('there are no modules; add [modules.NAME] with sources = ["kernel.cu"]')

    defaults = Settings().overridden(
        fields["defaults"].table(READERS) if "defaults" in fields else {}
    )
    profiles = {
        name: node.table(READERS)
        for name, node in (fields["profiles"].table() if "profiles" in fields else {}).items()
    }
    for each in profiles.values():  # A mistake shows at once, not when the profile is first used.
        defaults.overridden(each)
    if profile is not None and profile not in profiles:
        top.fail(f"there is no profile `{profile}`; {suggest(profile, profiles)}")
    chosen = profiles[profile] if profile is not None else {}

    root = os.path.dirname(path)
    out = fields["out"].string().replace("\\", "/") if "out" in fields else "build/kernels"
    emit = fields["emit"].items() if "emit" in fields else []
    kinds = {item.choice(["python", "c"]) for item in emit}
    jit = "jit" in fields and fields["jit"].boolean()
    if "recorded" in fields:
        fields["recorded"].string()
    return Manifest(
        path=path,
        root=root,
        name=fields["name"].string(),
        out=os.path.abspath(os.path.join(root, os.path.expanduser(out))),
        cuda=fields["cuda"].parsed(parse_cuda) if "cuda" in fields else None,
        emit=tuple(sorted(kinds)),
        jit=jit,
        recorded=fields.get("recorded"),
        node=top,
        modules=tuple(_module(name, node, defaults, chosen) for name, node in modules),
    )


def _module(name: str, node: Node, defaults: Settings, profile: dict[str, Node]) -> Module:
    fields = node.table([*_MODULE, *READERS])
    if not name or "\0" in name:
        node.fail("a module needs a name")

    def listed(key: str) -> list[Node]:
        return fields[key].items() if key in fields else []

    code = fields.get("code")
    if code and not isinstance(code.value, str):
        code.fail("expected CUDA C++ in a string, like '''...'''")
    if not listed("sources") and not code:
        node.fail('has nothing to build; add sources = ["kernel.cu"], or `code`')
    each_source = "each_source" in fields and fields["each_source"].boolean()
    if each_source and code:
        code.fail("cannot go with `each_source`; move it to a file, or to a module of its own")
    implied = ["source"] if each_source else []
    matrix = Matrix(fields, implied)
    for source in listed("sources"):
        check_placeholders(source, matrix.keys)
    macros = [item.choice(matrix.keys) for item in listed("macros")]

    own = defaults.overridden(fields)
    settings = own.overridden(profile)
    return Module(
        name=name,
        node=node,
        sources=tuple(listed("sources")),
        each_source=each_source,
        code=code,
        kernels=tuple(_kernel(item, [*matrix.keys, *implied]) for item in listed("kernels")),
        matrix=matrix,
        macros=frozenset(macros if "macros" in fields else matrix.keys),
        libraries=tuple(listed("libraries")),
        settings=settings,
        own_archs=own.archs if "archs" in fields else None,
        profile_archs=settings.archs if "archs" in profile else None,
    )


def _kernel(node: Node, module_keys: list[str]) -> Kernel:
    fields = {"name": node}
    if isinstance(node.value, dict):
        fields = node.table(["name", "matrix", "exclude", "where", "source"])
        if "name" not in fields:
            node.fail('`name` is missing; write { name = "kernel<{T}>", matrix = { T = [...] } }')
    matrix = Matrix(fields, module_keys)
    for key in ("name", "source"):
        if key in fields:
            check_placeholders(fields[key], [*module_keys, *matrix.keys])
    return Kernel(fields["name"], matrix, fields.get("source"))
