"""Read the text of PTX."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# `.visible .global .align 4 .b8 table[16] = {...};`
_VARIABLE = re.compile(
    r"""
    ^[ \t]* (?: \.(?:visible|weak|common) \s+ )? \.(?P<space>global|const) \s
    (?P<type> [^;=\[]*? ) (?P<symbol> [\w$]+ ) \s*
    (?: \[ (?P<count>[^\]]*) \] \s* | (?=[;=]) ) (?P<end> ;? )
    """,
    re.MULTILINE | re.VERBOSE,
)


class Variable(NamedTuple):
    symbol: str
    # "global" or "const".
    space: str
    # 0 if its type does not tell, as with a texture.
    size: int
    # One uninitialized element of an array, which is what an empty object becomes.
    may_be_empty: bool


def code(data: bytes) -> str:
    """Without its strings and comments."""
    return re.sub(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', "", data.decode("latin-1"), flags=re.DOTALL)


def directive(data: bytes, name: str) -> str | None:
    found = re.search(rb"^[ \t]*\.%b\s+([\w.]+)" % name.encode(), data, re.MULTILINE)
    return found[1].decode() if found else None


def variables(text: str) -> Iterator[Variable]:
    for found in _VARIABLE.finditer(text):
        bits, count = re.search(r"\.[a-z](\d+)\s+$", found["type"]), found["count"] or ""
        size = int(bits[1]) // 8 * (int(count) if count.isdigit() else 1) if bits else 0
        yield Variable(found["symbol"], found["space"], size, count == "1" and bool(found["end"]))
