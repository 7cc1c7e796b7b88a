"""Variants and instantiations that a program asks for, and that the manifest need not list.

They may come from anywhere, so each is checked here. A refusal is a LookupError.
"""

import contextlib
import functools
import re
from collections.abc import Iterator

from batchjit.errors import ConfigError, suggest
from batchjit.loader._index import shown, squeezed
from batchjit.loader._variants import complete
from batchjit.manifest.document import text_of
from batchjit.manifest.load import Kernel, Module
from batchjit.manifest.matrix import Matrix, Values
from batchjit.plan import variants
from batchjit.plan.variants import Sources, Variant

_LONGEST = 2000
_TRUTHS = {"true": True, "false": False}
# Numbers, names, types and arithmetic. There is no way to write a string, a comment, a statement
# or a file's name with these.
_PLAIN = re.compile(
    r"(?!<)(?:[0-9]++\.[0-9]*+|\.[0-9]++|\w++|::|<(?!%)|%(?![:>])|[- ,>()+*&|^~!=])++", re.ASCII
)
_OPERATORS = re.compile(r"\b(?:_Pragma|__pragma|__has_include\w*)\b")
_PART_OF_A_NAME = re.compile(r"\w[-\w]*", re.ASCII)


def _in_angle_brackets(depth: int) -> str:
    """A pattern for `<int, Pair<int, int>>`, since a regex cannot nest without end."""
    inner = f"|{_in_angle_brackets(depth - 1)}" if depth > 1 else ""
    return f"<(?:[^<>]{inner})*+>"


# One argument of a template.
_ARGUMENT = f"(?:[^,<>]|{_in_angle_brackets(depth=8)})+?"


class Choices:
    """A module's listed variants, and the others that it allows. It is the loader's `Listed`.

    It expands only as much of the matrix as a request leaves open.
    """

    def __init__(self, module: Module, sources: Sources) -> None:
        self._module, self._sources = module, sources
        self.keys = ["source"] * module.each_source + module.matrix.keys
        self._values_of = functools.cache(module.matrix.values_of)

    def fitting(self, wanted: dict[str, str]) -> Iterator[dict[str, str]]:
        return (each.texts for each in variants.expand(self._module, self._sources, wanted))

    def has_just(self, keys: frozenset[str]) -> bool:
        lacks_source = self._module.each_source and "source" not in keys
        return not lacks_source and self._module.matrix.has_just(keys)

    def variant(self, wanted: dict[str, str]) -> Variant:
        module = self._module
        texts = complete(module.name, self, wanted)
        for listed in variants.expand(module, self._sources, texts):
            if listed.texts == texts:
                return listed
        with _refusing(f"{module.name}({shown(texts)[:_LONGEST]})"):
            values = {key: self._value(key, text) for key, text in texts.items()}
            _check_allowed(module.matrix, values)
            names = self._sources.of(values)
            if module.each_source:
                stems = dict(variants.stems(module, names))
                if texts["source"] not in stems:
                    raise LookupError(f"it has no such source; {suggest(texts['source'], stems)}")
                names = [stems[texts["source"]]]
        return Variant(values, texts, names, unlisted=True)

    def check_kernel(self, variant: Variant, name: str) -> None:
        with _refusing(f"`{name[:_LONGEST]}` of {self._module.name}({shown(variant.texts)})"):
            template = squeezed(name).partition("<")[0]
            if not (_is_plain(name) and name.endswith(">") and re.fullmatch(r"[\w:]+", template)):
                raise LookupError("write a template and its arguments, like scale<float, 4>")
            if not self._module.code and all(map(variants.link_kind, variant.sources)):
                raise LookupError("the module has no C++ source")
            refusals = []
            for kernel in self._module.kernels:
                if values := _matched(kernel, variant.values, name):
                    try:
                        return _check_allowed(kernel.matrix, values)
                    except LookupError as refusal:
                        refusals.append(refusal)
            if refusals:
                raise refusals[0]

    def _value(self, key: str, text: str) -> str | bool:
        listed = self._values_of(key)
        if text in listed or (key == "source" and self._module.each_source):
            return listed.get(text, text)
        if any(f"{{{key}}}" in node.value for node in self._module.sources):
            if not _PART_OF_A_NAME.fullmatch(text):
                raise LookupError(f"{key} names a file, so use only letters, digits, `_` and `-`")
        elif not _is_plain(text):
            raise LookupError(
                f"a value of {key} that the matrix does not list must be a number, a name, a type"
                " or arithmetic; list any other"
            )
        # `false` is no macro at all, so `#ifdef` tells it from 0.
        truths = [listed[each] for each in _TRUTHS if each in listed]
        if text not in _TRUTHS and len(truths) == len(listed):
            raise LookupError(f"{key} is true or false in the matrix; give one, or list {text} too")
        if text in _TRUTHS and not truths:
            raise LookupError(
                f"{key} is never true or false in the matrix; give {_TRUTHS[text]:d}, or list"
                f" {text} too"
            )
        return _TRUTHS[text] if text in _TRUTHS and isinstance(truths[0], bool) else text


@contextlib.contextmanager
def _refusing(subject: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, ConfigError) as error:
        raise LookupError(f"{subject} cannot be built: {error}") from None


def _is_plain(text: str) -> bool:
    if len(text) > _LONGEST or text != text.strip() or not _PLAIN.fullmatch(text):
        return False
    depth = 0
    for bracket in re.findall(r"[()]", text):
        depth += 1 if bracket == "(" else -1
        if depth < 0:
            return False
    return not depth and not _OPERATORS.search(text)


def _check_allowed(matrix: Matrix, values: Values) -> None:
    if matrix.excludes(values):
        raise LookupError("`exclude` rules it out")
    if condition := matrix.unmet(values):
        raise LookupError(f"`where` asks for {condition}")


def _matched(kernel: Kernel, outer: Values, name: str) -> Values | None:
    """The values with which a table in `kernels` would give this name, if there are any."""
    pattern, named = [], set()
    for number, part in enumerate(re.split(r"\{(\w+)\}", kernel.name.value, flags=re.ASCII)):
        if number % 2 and part in kernel.matrix.keys:
            pattern.append(f"(?P={part})" if part in named else f"(?P<{part}>{_ARGUMENT})")
            named.add(part)
        else:
            text = text_of(outer.get(part, "")) if number % 2 else part
            pattern += map(re.escape, "".join(text.split()))
    found = re.fullmatch(" ?".join(pattern), name) if named == set(kernel.matrix.keys) else None
    return outer | {key: text.strip() for key, text in found.groupdict().items()} if found else None
