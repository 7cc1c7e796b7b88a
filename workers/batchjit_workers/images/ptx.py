"""Read the text of PTX."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# `.visible .global .align 4 .b8 table[16] = {...};`
_VARIABLE = re.compile(
    r"""
    ^[ \t]* (?: \.(?P<linkage>visible|weak|common|extern) \s+ )? \.(?P<space>global|const) \s
    [^;=\[]*? (?P<symbol> [\w$]+ ) \s*
    [\[;=]
    """,
    re.MULTILINE | re.VERBOSE,
)
_START = re.compile(
    r"^(?=\.(?:visible|weak|extern|common|entry|func|global|const|shared)\b)", re.MULTILINE
)
FUNCTION = re.compile(
    r"(?:\.(?:visible|weak|extern) )?\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)"
)


class Variable(NamedTuple):
    symbol: str
    # "global" or "const".
    space: str
    # Whether another source defines it.
    is_external: bool


def code(data: bytes) -> str:
    """Without its strings and comments."""
    return re.sub(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', "", data.decode("latin-1"), flags=re.DOTALL)


def parts(text: str) -> Iterator[str]:
    """Each function and each variable outside the functions, for text without comments.

    Inline assembly may put anything at the start of a line, so only braces tell where one ends.
    """
    part, depth = "", 0
    for piece in _START.split(text)[1:]:
        part += piece
        depth += piece.count("{") - piece.count("}")
        if depth <= 0:
            yield part
            part, depth = "", 0
    yield from filter(None, [part])


def directive(data: bytes, name: str) -> str | None:
    found = re.search(rb"^[ \t]*\.%b\s+([\w.]+)" % name.encode(), data, re.MULTILINE)
    return found[1].decode() if found else None


def variables(text: str, *, external: bool = False) -> Iterator[Variable]:
    """Those that it defines, and with `external` also those that it only declares."""
    for found in _VARIABLE.finditer(text):
        if external or found["linkage"] != "extern":
            yield Variable(found["symbol"], found["space"], found["linkage"] == "extern")
