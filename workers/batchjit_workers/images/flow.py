"""Follow a variable's address through PTX, to see what the code does with it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from batchjit_workers.images import ptx

LOAD, ESCAPE = "<load>", "<escape>"

_INSTRUCTION = re.compile(
    r"""
    (?: [\s{}] | [\w$]+ \s* :(?!:) | \.loc\b[^\n]* )*+  # braces, labels and places in the source
    (?: @\s*!?%?[\w$]+ \s+ )?                           # a predicate
    (?P<op> [\w.:]* ) \s* (?P<operands> .* )
    """,
    re.VERBOSE | re.DOTALL,
)
_OPERAND = re.compile(r"[%\w$]+")
# These give another address, or a part of one, in their first operand.
_PASSES_ON = ("mov", "cvta", "cvt", "add", "sub", "mad", "selp", "and", "or")
_NUMBER = re.compile(r"\d\w*")


class _Instruction(NamedTuple):
    op: str
    # What it writes to, and then the rest.
    target: list[str]
    sources: list[str]
    # For the store of an argument: the function that is then called.
    callee: str = ""


def _instructions(body: str) -> list[_Instruction]:
    found, callee = [], ""
    # Backwards, so that each argument meets its call first.
    for each in filter(None, map(_INSTRUCTION.match, reversed(body.partition("{")[2].split(";")))):
        op, operands = each["op"], each["operands"]
        if op.startswith("call"):
            callee = _OPERAND.findall(re.sub(r"^\([^)]*\)", "", operands))[0]
        end = operands.find("}" if operands.startswith("{") else ",") + 1
        target, sources = (_OPERAND.findall(part) for part in (operands[:end], operands[end:]))
        is_argument = op.startswith("st.param") and operands.startswith("[param")
        found.append(_Instruction(op, target, sources, callee if is_argument else ""))
    return found[::-1]


def uses(code: str, symbol: str) -> set[str]:
    """`LOAD`, the name of each function that is handed its address, and `ESCAPE` for all else.

    `code` is PTX without comments.
    """
    name = re.compile(rf"{re.escape(symbol)}(?<![\w$]{re.escape(symbol)})(?![\w$])")
    found = set[str]()
    for part in filter(name.search, ptx.parts(code)):
        if ptx.FUNCTION.match(part):
            found.update(_uses_in(_instructions(part), symbol))
        elif name.search(part.partition("=")[2]):
            found.add(ESCAPE)  # It stands in an initializer.
    return found


def _uses_in(instructions: list[_Instruction], symbol: str) -> Iterator[str]:
    holders, count = {symbol}, 0
    while count < len(holders):
        count = len(holders)
        for each in instructions:
            if each.op.partition(".")[0] in _PASSES_ON and not holders.isdisjoint(each.sources):
                holders.update(each.target)
    for each in instructions:
        kind = each.op.partition(".")[0]
        if kind in ("ld", "ldu"):
            yield from [LOAD] if not holders.isdisjoint(each.sources) else []
        elif kind not in (*_PASSES_ON, "setp") and holders & {*each.target, *each.sources}:
            yield each.callee or ESCAPE


def gets_mixed_constants(code: str, function: str) -> bool:
    """Whether some calls give one of its parameters a constant that others do not."""
    given: dict[str, set[str | None]] = {}
    for body in (each for each in ptx.parts(code) if function in each):
        instructions = _instructions(body)
        # A register that is set just once, and by a `mov`, stands for what it was set to.
        values: dict[str, str] = {}
        for each in instructions:
            for register in each.target:
                is_copy = each.op.startswith("mov") and register not in values
                values[register] = "".join(each.sources[:1]) if is_copy else ""
        for each in instructions:
            if each.callee == function:
                value = values.get(each.sources[0], each.sources[0])
                given.setdefault(each.target[0], set()).add(
                    value if _NUMBER.fullmatch(value) else None
                )
    return any(len(each) > 1 for each in given.values())
