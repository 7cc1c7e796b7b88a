"""Matrices: axes that multiply, values that vary together, and what rules some out."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING

from batchjit.errors import suggest
from batchjit.manifest.document import Node, Value, text_of

if TYPE_CHECKING:
    from batchjit.manifest.conditions import Condition

Values = dict[str, Value]
# For each key, the values that it may take, by their text. A row stands for all their combinations.
Row = dict[str, dict[str, Value]]

_MAX_CONDITIONS = 100
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PLACEHOLDER = re.compile(rf"\{{({IDENTIFIER.pattern})\}}")


class Matrix:
    def __init__(self, fields: Mapping[str, Node], outer_keys: Collection[str] = ()) -> None:
        """Read `matrix`, `exclude` and `where`. The last two may also name `outer_keys`."""
        self._axes: list[list[Row]] = []
        given: dict[str, dict[str, None]] = {}
        for name, node in fields["matrix"].table().items() if "matrix" in fields else ():
            rows = _axis(name, node)
            for key in dict.fromkeys(key for row in rows for key in row):
                if key in given or key in outer_keys:
                    node.fail(f"the key `{key}` already has values from elsewhere; rename one")
                given[key] = {}
            for row in rows:
                for key, values in row.items():
                    given[key].update(dict.fromkeys(values))
            self._axes.append(rows)
        self.keys = list(given)
        self._keys_by_axis = [{key for row in axis for key in row} for axis in self._axes]
        # Each key's values as text, before any is ruled out.
        self.given: Mapping[str, Collection[str]] = given
        known = dict.fromkeys([*given, *outer_keys])
        self._excluded = _Exclusions(
            [
                {
                    key: _dropped(key, node, given.get(key))
                    for key, node in _nonempty(row, row.table(known)).items()
                }
                for row in (fields["exclude"].items() if "exclude" in fields else ())
            ]
        )
        self.conditions = _conditions(fields["where"], known) if "where" in fields else []
        self._outer_keys = set(outer_keys)

    def size(self) -> int:
        """The number of combinations before any is excluded, found without expanding them."""
        return math.prod(
            sum(math.prod(map(len, row.values())) for row in axis) for axis in self._axes
        )

    def has_just(self, keys: Collection[str]) -> bool:
        """Whether a combination has these of the matrix's keys and no other."""
        return all(
            any(row.keys() == own.intersection(keys) for row in axis)
            for axis, own in zip(self._axes, self._keys_by_axis, strict=True)
        )

    def values_of(self, key: str) -> dict[str, Value]:
        """By their text, before any is ruled out."""
        rows = (row for axis in self._axes for row in axis)
        return {text: value for row in rows for text, value in row.get(key, {}).items()}

    def expand(self, outer: Values, only: Mapping[str, str] | None = None) -> Iterator[Values]:
        """Each combination that is not ruled out, joined to the outer values.

        With `only`, just those whose keys have these texts. The others are never made.
        """
        # With `each_source`, the key `source` gets its value later, and `unmet` is asked then.
        late = self._outer_keys.intersection(["source"]).difference(outer)
        conditions = [each for each in self.conditions if late.isdisjoint(each.keys)]
        axes = []
        for axis, own in zip(self._axes, self._keys_by_axis, strict=True):
            fixed = {key: text for key, text in (only or {}).items() if key in own}
            axes.append([part for row in axis for part in _combinations(row, fixed)])
        for parts in itertools.product(*axes):
            values = dict(outer)
            for part in parts:
                values.update(part)
            if not self.excludes(values) and all(each.holds(values) for each in conditions):
                yield values

    def excludes(self, values: Values) -> bool:
        return self._excluded.match(values)

    def unmet(self, values: Mapping[str, Value]) -> str | None:
        """The first condition of `where` that these values break. The matrix need not list them.

        Raises ConfigError if a condition has no answer for them.
        """
        return next((each.text for each in self.conditions if not each.holds(values)), None)


def _combinations(row: Row, fixed: Mapping[str, str]) -> Iterator[Values]:
    if all(text in row.get(key, ()) for key, text in fixed.items()):
        choices = ([own[fixed[key]]] if key in fixed else own.values() for key, own in row.items())
        yield from (dict(zip(row, each, strict=True)) for each in itertools.product(*choices))


def _conditions(node: Node, known: Collection[str]) -> list["Condition"]:
    from batchjit.manifest.conditions import Condition

    if len(items := node.items()) > _MAX_CONDITIONS:
        node.fail(f"has more than {_MAX_CONDITIONS} conditions; list single rows in `exclude`")
    return [Condition(item, known) for item in items]


class _Exclusions:
    """The rows of `exclude`, all tested at once: a set of rows is a number with a bit for each."""

    def __init__(self, rows: list[dict[str, set[str]]]) -> None:
        self._all = (1 << len(rows)) - 1
        naming: dict[str, list[int]] = {}
        listing: dict[tuple[str, str], list[int]] = {}
        for number, row in enumerate(rows):
            for key, texts in row.items():
                naming.setdefault(key, []).append(number)
                for text in texts:
                    listing.setdefault((key, text), []).append(number)
        self._indifferent = {key: self._all ^ _bits(numbers) for key, numbers in naming.items()}
        # Only so many are kept, since each can be as long as `exclude`.
        self._listing = functools.lru_cache(1024)(lambda *pair: _bits(listing.get(pair, [])))

    def match(self, values: Values) -> bool:
        rows = self._all
        for key, indifferent in self._indifferent.items():
            listing = self._listing(key, text_of(values[key])) if key in values else 0
            rows &= indifferent | listing
        return bool(rows)


def _bits(ascending: list[int]) -> int:
    bits = bytearray(ascending[-1] // 8 + 1 if ascending else 0)
    for number in ascending:
        bits[number // 8] |= 1 << number % 8
    return int.from_bytes(bits, "little")


def _dropped(key: str, node: Node, given: Collection[str] | None) -> set[str]:
    texts = set(_values(node))
    if given is not None and (unknown := [text for text in texts if text not in given]):
        text = min(unknown)
        node.fail(f"the matrix never gives `{key}` the value `{text}`; {suggest(text, given)}")
    return texts


def _nonempty(node: Node, table: dict[str, Node]) -> dict[str, Node]:
    if not table:
        node.fail("this table is empty; give it a key, or remove it")
    return table


def _values(node: Node) -> dict[str, Value]:
    if node.value == []:
        node.fail("this list is empty; give it a value, or remove it")
    found: dict[str, Value] = {}
    for value in (item.scalar() for item in node.items()):
        found.setdefault(text_of(value), value)
    return found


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
