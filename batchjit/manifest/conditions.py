"""`where`: conditions in Python's spelling, which are read as a tree and never run as code."""

import ast
import contextlib
import itertools
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

from batchjit.errors import suggest
from batchjit.manifest.document import Node, Value, text_of

MAX_CHARACTERS = 1000
MAX_DEPTH = 64
MAX_BITS = 128
_MAX_SUGGESTED = 1000

Operand = int | float | str
Term = Callable[[Mapping[str, Value]], Any]

_WHOLE = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,38}|0[xX][0-9a-fA-F]{1,32})")
_REAL = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?")
_TRUTHS = {"true": True, "false": False}
_ALLOWED = "keys, numbers, quoted text, arithmetic, comparisons, `in`, `and`, `or` and `not`"

_SIGNS: dict[type, Callable[..., Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_BITWISE = (ast.BitAnd, ast.BitOr, ast.BitXor)
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: lambda a, b: _number(a) < _number(b),
    ast.LtE: lambda a, b: _number(a) <= _number(b),
    ast.Gt: lambda a, b: _number(a) > _number(b),
    ast.GtE: lambda a, b: _number(a) >= _number(b),
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}


class _Undefined(Exception):
    """A condition has no answer for these values."""


class _Side(NamedTuple):
    """One side of a comparison, or one item of the list after `in`."""

    tree: ast.expr
    term: Term


class Condition:
    def __init__(self, node: Node, known: Collection[str]) -> None:
        self.node, self.text, self._known = node, node.string().strip(), known
        self.keys: dict[str, None] = {}
        # A measure of the time that one test takes.
        self.terms = 0
        # Each constant that is tested for being equal to a key, or to one of several.
        self._equated: list[tuple[Operand, str, list[str]]] = []
        if len(self.text) > MAX_CHARACTERS:
            node.fail(f"longer than {MAX_CHARACTERS:,} characters; split it into several")
        try:
            tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            in_c = re.search(r"&&|\|\||!(?!=)", self.text)
            fix = "write `and`, `or` and `not`" if in_c else 'write one like "ROWS == 2 * COLS"'
            node.fail(f"this is not a condition in Python's spelling; {fix}")
        self._test = self._term(tree, 0)

    def holds(self, values: Mapping[str, Value]) -> bool:
        try:
            return bool(self._test(values))
        except KeyError as missing:
            self.node.fail(
                f"a row of the matrix has no `{missing.args[0]}`; give it one in every row"
            )
        except _Undefined as why:
            given = ", ".join(f"{k}={text_of(values[k])}" for k in self.keys if k in values)
            self.node.fail(
                f"{why}{' for ' + given if given else ''}; correct it, or rule that out with an"
                " earlier condition"
            )

    def doubts(self, given: Mapping[str, Collection[str]]) -> Iterator[str]:
        """A warning for each key that is compared with what is none of its `given` values."""
        operands = {key: set(map(_operand, given[key])) for key in self.keys if key in given}
        strays: dict[str, dict[str, None]] = {}
        for constant, text, keys in self._equated:
            if all(key in operands and constant not in operands[key] for key in keys):
                strays.setdefault(keys[0], {})[text] = None
        for key, texts in strays.items():
            fix = suggest(next(iter(texts)), itertools.islice(given[key], _MAX_SUGGESTED))
            listed = " or ".join(f"`{text}`" for text in texts)
            yield (
                f"{self.node.where()}: the matrix never gives `{key}` the value {listed}, so only"
                f" what is compiled on demand can equal that; {fix}"
            )

    def _term(self, tree: ast.expr, depth: int) -> Term:
        self.terms += 1
        if depth > MAX_DEPTH:
            self.node.fail(f"nested more than {MAX_DEPTH} levels deep; split it into several")

        def inner(part: ast.expr) -> Term:
            return self._term(part, depth + 1)

        match tree:
            case ast.Name(id=key) if key in self._known:
                self.keys[key] = None
                return lambda values: _operand(values[key])
            case ast.Name(id=word) if word in _TRUTHS:
                return lambda values: _TRUTHS[word]
            case ast.Name(id=word):
                fix = suggest(word, self._known)
                self.node.fail(f"`{word}` is not a matrix key, and text needs quotes; {fix}")
            case ast.Constant(value=int() | float() | str() as written):
                constant = _operand(written) if isinstance(written, str) else written
                return lambda values: constant
            case ast.BoolOp(op=ast.And()):
                return _either(list(map(inner, tree.values)), ends_on=False)
            case ast.BoolOp():
                for before, part in itertools.pairwise(tree.values):
                    if isinstance(before, ast.Compare) and isinstance(part, ast.Constant):
                        self.node.fail(
                            f"`{self._text_of(part)}` is compared with nothing; write one like"
                            " `TILE in [1, 2]`"
                        )
                return _either(list(map(inner, tree.values)), ends_on=True)
            case ast.UnaryOp(op=ast.Not()):
                negated = inner(tree.operand)
                return lambda values: not negated(values)
            case ast.UnaryOp():
                sign, signed = _SIGNS[type(tree.op)], inner(tree.operand)
                return lambda values: _calculated(sign, signed(values))
            case ast.BinOp() if type(tree.op) in _ARITHMETIC:
                apply, left, right = _ARITHMETIC[type(tree.op)], inner(tree.left), inner(tree.right)
                return lambda values: _calculated(apply, left(values), right(values))
            case ast.Compare():
                return self._comparison(tree, inner)
        self._refuse(tree)

    def _comparison(self, tree: ast.Compare, inner: Callable[[ast.expr], Term]) -> Term:
        def items_of(part: ast.expr) -> list[_Side]:
            if not isinstance(part, ast.List | ast.Tuple | ast.Set):
                self.node.fail("`in` needs a list after it, like [16, 32]")
            return [_Side(item, inner(item)) for item in part.elts]

        for middle in tree.comparators[:-1]:
            if isinstance(middle, ast.BinOp) and isinstance(middle.op, _BITWISE):
                self.node.fail(
                    f"`{self._text_of(middle)}` would be worked out before the comparisons around"
                    " it, unlike in C; join them with `and` or `or`"
                )
        first, steps = inner(tree.left), []
        before = _Side(tree.left, first)
        for op, part in zip(tree.ops, tree.comparators, strict=True):
            among = isinstance(op, ast.In | ast.NotIn)
            if type(op) not in _COMPARISONS or (among and part is not tree.comparators[-1]):
                self._refuse(tree)
            after = items_of(part) if among else [_Side(part, inner(part))]
            steps.append((_COMPARISONS[type(op)], _list_of(after) if among else after[0].term))
            if among or isinstance(op, ast.Eq | ast.NotEq):
                self._note_equated([before], after)
                self._note_equated(after, [before])
            if not among:
                before = after[0]

        def chain(values: Mapping[str, Value]) -> bool:
            left = first(values)
            for compare, term in steps:
                if not compare(left, right := term(values)):
                    return False
                left = right
            return True

        return chain

    def _note_equated(self, constants: list[_Side], others: list[_Side]) -> None:
        """If `others` are all bare keys, keep those of `constants` that need no key's value."""
        names = [each.tree.id for each in others if isinstance(each.tree, ast.Name)]
        if not names or len(names) < len(others) or any(key not in self._known for key in names):
            return
        for tree, term in constants:
            with contextlib.suppress(KeyError, _Undefined):
                written = tree.value if isinstance(tree, ast.Constant) else self._text_of(tree)
                self._equated.append((term({}), str(written), names))

    def _refuse(self, tree: ast.expr) -> NoReturn:
        self.node.fail(f"`{self._text_of(tree)}` cannot stand in a condition; use only {_ALLOWED}")

    def _text_of(self, tree: ast.expr) -> str | None:
        return ast.get_source_segment(self.text, tree)


def _list_of(sides: list[_Side]) -> Term:
    return lambda values: [term(values) for _, term in sides]


def _either(parts: list[Term], *, ends_on: bool) -> Term:
    def first_decisive(values: Mapping[str, Value]) -> Any:
        for part in parts:
            if bool(result := part(values)) is ends_on:
                break
        return result

    return first_decisive


def _operand(value: Value) -> Operand:
    """A matrix holds its values as text, so 16 and "16" are one value here too."""
    if isinstance(value, bool):
        return value
    if _WHOLE.fullmatch(value):
        return int(value, 0)
    return float(value) if _REAL.fullmatch(value) else _TRUTHS.get(value, value)


def _number(operand: Operand) -> int | float:
    if isinstance(operand, str):
        raise _Undefined(f"it uses the text `{operand}` as a number")
    return operand


def _calculated(apply: Callable[..., Any], *operands: Operand) -> int | float:
    numbers = list(map(_number, operands))
    if apply is operator.invert and isinstance(numbers[0], bool):
        raise _Undefined("it has `~` for `not`, and `~true` is not false")
    try:
        if apply in (operator.pow, operator.lshift) and numbers[1] > MAX_BITS:
            raise OverflowError
        result = apply(*numbers)
        if isinstance(result, complex):
            raise ValueError
        if abs(result) >= 1 << MAX_BITS:
            raise OverflowError
    except ZeroDivisionError:
        raise _Undefined("it divides by zero") from None
    except OverflowError:
        raise _Undefined(f"it needs a number of more than {MAX_BITS} bits") from None
    except (TypeError, ValueError):
        raise _Undefined("its arithmetic has no answer") from None
    number: int | float = result
    return number
