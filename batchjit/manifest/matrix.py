"""Matrices: axes that multiply, values that vary together, and rows that exclude."""

import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping

from batchjit.errors import suggest
from batchjit.manifest.document import Node, Value, text_of

Values = dict[str, Value]
# For each key, the values that it may take. A row stands for all their combinations.
Row = dict[str, list[Value]]

IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PLACEHOLDER = re.compile(rf"\{{({IDENTIFIER.pattern})\}}")


class Matrix:
    def __init__(self, fields: Mapping[str, Node], outer_keys: Collection[str] = ()) -> None:
        """Read `matrix` and `exclude`. An exclude row may also name one of `outer_keys`."""
        self.keys: list[str] = []
        self._axes: list[list[Row]] = []
        for name, node in fields["matrix"].table().items() if "matrix" in fields else ():
            rows = _axis(name, node)
            for key in dict.fromkeys(key for row in rows for key in row):
                if key in self.keys or key in outer_keys:
                    node.fail(f"the key `{key}` already has values from elsewhere; rename one")
                self.keys.append(key)
            self._axes.append(rows)
        self._excluded = [
            {
                key: self._dropped(key, node)
                for key, node in _nonempty(row, row.table([*self.keys, *outer_keys])).items()
            }
            for row in (fields["exclude"].items() if "exclude" in fields else ())
        ]

    def _dropped(self, key: str, node: Node) -> set[str]:
        rows = [row for axis in self._axes for row in axis]
        known = dict.fromkeys(text_of(value) for row in rows for value in row.get(key, ()))
        texts = {text_of(value) for value in _values(node)}
        if key in self.keys and (unknown := texts - known.keys()):
            text = min(unknown)
            node.fail(f"the matrix never gives `{key}` the value `{text}`; {suggest(text, known)}")
        return texts

    def size(self) -> int:
        """The number of combinations before any is excluded, found without expanding them."""
        return math.prod(
            sum(math.prod(map(len, row.values())) for row in axis) for axis in self._axes
        )

    def expand(self, outer: Values) -> Iterator[Values]:
        """Each combination that is not excluded, joined to the outer values."""
        axes = [
            [
                dict(zip(row, values, strict=True))
                for row in axis
                for values in itertools.product(*row.values())
            ]
            for axis in self._axes
        ]
        for parts in itertools.product(*axes):
            values = dict(outer)
            for part in parts:
                values.update(part)
            if not self.excludes(values):
                yield values

    def excludes(self, values: Values) -> bool:
        return any(
            all(key in values and text_of(values[key]) in texts for key, texts in row.items())
            for row in self._excluded
        )


def _nonempty(node: Node, table: dict[str, Node]) -> dict[str, Node]:
    if not table:
        node.fail("this table is empty; give it a key, or remove it")
    return table


def _values(node: Node) -> list[Value]:
    if node.value == []:
        node.fail("this list is empty; give it a value, or remove it")
    return [item.scalar() for item in node.items()]


def _axis(name: str, node: Node) -> list[Row]:
    items = node.items()
    tables = [{name: node}]
    if items and isinstance(items[0].value, dict):
        tables = [_nonempty(item, item.table()) for item in items]
    for table in tables:
        for key, value in table.items():
            if not IDENTIFIER.fullmatch(key):
                value.fail("a matrix key must be a C identifier: letters, digits and `_`")
    return [{key: _values(value) for key, value in table.items()} for table in tables]


def check_placeholders(node: Node, keys: Collection[str]) -> None:
    for key in _PLACEHOLDER.findall(node.string()):
        if key not in keys:
            node.fail(f"`{{{key}}}` is not a matrix key; {suggest(key, keys)}")


def fill(node: Node, values: Values, quote: Callable[[str], str] = str) -> str:
    """The node's text, with each `{KEY}` replaced by its value."""

    def value(found: re.Match[str]) -> str:
        if found[1] not in values:
            node.fail(f"a row of the matrix has no `{found[1]}`; give it one in every row")
        return quote(text_of(values[found[1]]))

    return _PLACEHOLDER.sub(value, node.value.strip())
