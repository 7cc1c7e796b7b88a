"""Expand a module into its variants: their values, sources, kernel names and file names."""

import functools
import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from batchjit.errors import suggest
from batchjit.manifest.document import Node, text_of
from batchjit.manifest.load import Module
from batchjit.manifest.matrix import Values, fill
from batchjit.snapshot import Snapshot
from batchjit_workers.files import digest
from batchjit_workers.protocol import InputKind

LINK_INPUTS: dict[str, InputKind] = {
    ".ptx": "ptx",
    ".cubin": "cubin",
    ".ltoir": "ltoir",
    ".fatbin": "fatbin",
    ".o": "object",
    ".a": "library",
}
_MAX_STEM = 120
_UNSAFE = re.compile(r"[^A-Za-z0-9_]+")
_UNSAFE_IN_MODULE = re.compile(r"[^A-Za-z0-9_-]+|^-")


class Variant(NamedTuple):
    values: Values
    texts: dict[str, str]
    sources: list[str]
    # Instantiations that a program asked for, beyond those in `kernels`.
    kernels: tuple[str, ...] = ()
    # Whether only a program asked for it, and not the matrix.
    unlisted: bool = False


@functools.lru_cache(maxsize=4096)
def link_kind(name: str) -> InputKind | None:
    return LINK_INPUTS.get(name[name.rfind(".") :].lower())


def relative(path: str, root: str) -> str:
    """A path from the manifest as the compiler should see it: relative wherever it can be."""
    path = os.path.expanduser(path.replace("\\", "/"))
    # Not normpath: after a symbolic link, `..` does not undo the step before it.
    steps = (step for step in path.split("/") if step not in ("", "."))
    path = ("/" if path.startswith("/") else "") + "/".join(steps) or "."
    return "." if path == root else _no_option(path.removeprefix(root + "/"))


def _no_option(name: str) -> str:
    """NVRTC would read a source's name that starts with a dash as an option."""
    return f"./{name}" if name.startswith("-") else name


def inline_name(module: Module) -> str:
    return file_stem(module.name, {}) + ".inline.cu"


def file_stem(module: str, variant: dict[str, str], *, clashes: bool = False) -> str:
    """A readable name, with a hash wherever something had to be left out of it."""
    pairs = sorted(variant.items())
    name = _UNSAFE_IN_MODULE.sub("_", module)
    exact = name == module and not _UNSAFE.search("".join(variant.values()))
    safe = pairs if exact else [(key, _UNSAFE.sub("_", value)) for key, value in pairs]
    stem = ".".join([name, *map("-".join, safe)])
    if exact and len(stem) <= _MAX_STEM and not clashes:
        return stem
    return f"{stem[:_MAX_STEM]}.{digest(repr((module, pairs)).encode())[:12]}"


class Sources:
    """Resolves a module's source patterns, each distinct one once."""

    def __init__(self, module: Module, snapshot: Snapshot) -> None:
        self._module = module
        self._snapshot = snapshot
        self._found: dict[str, list[str]] = {}

    def of(self, values: Values) -> list[str]:
        names = [name for node in self._module.sources for name in self._resolve(node, values)]
        return list(dict.fromkeys(names))

    def shared(self) -> list[str]:
        """The sources that every combination has, found without expanding the matrix."""
        fixed = [node for node in self._module.sources if "{" not in node.value]
        return list(dict.fromkeys(name for node in fixed for name in self._resolve(node, {})))

    def vary(self) -> bool:
        return any("{" in node.value for node in self._module.sources)

    def _resolve(self, node: Node, values: Values) -> list[str]:
        written = fill(node, values)
        if written not in self._found:
            root = self._snapshot.view.root
            name, pattern = relative(written, root), relative(fill(node, values, glob.escape), root)
            if self._snapshot.content(name, binary=bool(link_kind(name))) is not None:
                self._found[written] = [name]
            elif glob.has_magic(node.value):
                matches = self._snapshot.glob(pattern)
                self._found[written] = list(map(_no_option, matches)) or node.fail(
                    f"no file matches `{written}`; paths are relative to the manifest"
                )
            else:
                node.fail(self._missing(name))
        return self._found[written]

    def _missing(self, name: str) -> str:
        path = self._snapshot.view.locate(name)
        if os.path.isdir(path):
            return f'`{name}` is a folder; write "{name}/*.cu"'
        if os.path.exists(path):
            return f"`{name}` cannot be read; check its permissions"
        nearby = glob.glob(
            f"{glob.escape(os.path.dirname(name) or '.')}/*.*", root_dir=self._snapshot.view.root
        )
        close = suggest(name, [each.removeprefix("./") for each in nearby])
        fix = close if close.endswith("?") else "paths are relative to the manifest"
        return f"`{name}` does not exist; {fix}"


def expand(
    module: Module, sources: Sources, only: dict[str, str] | None = None
) -> Iterator[Variant]:
    """With `only`, just the variants that have these values, of which there may be none."""
    seen: set[tuple[tuple[str, str], ...]] = set()
    matrix = module.matrix
    names: list[str] = []
    vary = sources.vary()
    for values in matrix.expand({}, only):
        names = sources.of(values) if vary or not names else names
        choices = [(values, names)]
        if module.each_source:
            choices = [
                ({"source": stem, **values}, [name])
                for stem, name in stems(module, names)
                if (only or {}).get("source", stem) == stem
            ]
        for chosen, own in choices:
            texts = {key: text_of(value) for key, value in chosen.items()}
            identity = tuple(sorted(texts.items()))
            ruled_out = module.each_source and (matrix.excludes(chosen) or matrix.unmet(chosen))
            if identity not in seen and not ruled_out:
                seen.add(identity)
                yield Variant(chosen, texts, own)
    if seen or only:
        return
    if matrix.conditions:
        module.node.child("where").fail("no variant meets all of these; loosen a condition")
    module.node.fail("`exclude` drops every variant; remove a row from it")


def doubts(module: Module, sources: Sources) -> Iterator[str]:
    """Warnings of a `where` that compares a key with a value which it never has."""
    given = dict(module.matrix.given)
    for matrix in (module.matrix, *(kernel.matrix for kernel in module.kernels)):
        for condition in matrix.conditions:
            if module.each_source and "source" in condition.keys and not sources.vary():
                given["source"] = dict(stems(module, sources.shared()))
            yield from condition.doubts({**given, **matrix.given})


def stems(module: Module, names: list[str]) -> list[tuple[str, str]]:
    found: dict[str, str] = {}
    for name in names:
        stem = os.path.splitext(os.path.basename(name))[0]
        if found.setdefault(stem, name) != name:
            module.sources[0].fail(
                f"{found[stem]} and {name} would both be the variant source={stem};"
                " rename one, or put them in two modules"
            )
    return list(found.items())


def expressions(
    module: Module, values: Values, compiled: list[str], root: str
) -> dict[str | None, tuple[str, ...]]:
    """The listed kernels, by the source to ask for them; under None if there is no C++ source."""
    found: dict[str | None, dict[str, None]] = {}
    for kernel in module.kernels:
        for combined in kernel.matrix.expand(values):
            source = compiled[0] if compiled else None
            if kernel.source:
                source = relative(fill(kernel.source, combined), root)
                if (
                    source not in compiled
                    and module.each_source
                    and os.path.isfile(os.path.join(root, source))
                ):
                    continue
                if source not in compiled:
                    fix = suggest(source, compiled)
                    kernel.source.fail(f"`{source}` is not a C++ source of this module; {fix}")
            found.setdefault(source, {})[fill(kernel.name, combined)] = None
    return {source: tuple(names) for source, names in found.items()}
