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


class Variable(NamedTuple):
    symbol: str
    # "global" or "const".
    space: str
    # Whether another source defines it.
    is_external: bool


def code(data: bytes) -> str:
    """Without its strings and comments."""
    return re.sub(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', "", data.decode("latin-1"), flags=re.DOTALL)


def directive(data: bytes, name: str) -> str | None:
    found = re.search(rb"^[ \t]*\.%b\s+([\w.]+)" % name.encode(), data, re.MULTILINE)
    return found[1].decode() if found else None


def variables(text: str, *, external: bool = False) -> Iterator[Variable]:
    """Those that it defines, and with `external` also those that it only declares."""
    for found in _VARIABLE.finditer(text):
        if external or found["linkage"] != "extern":
            yield Variable(found["symbol"], found["space"], found["linkage"] == "extern")
