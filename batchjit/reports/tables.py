"""Tables for a terminal and for Markdown, in which users' names stay text."""

import re
from collections.abc import Container, Sequence

Row = Sequence[str]


def printable(text: str, keep: str = "") -> str:
    """Spell out line breaks, escape codes and whatever else has no glyph."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def aligned(rows: Sequence[Row], right: Container[int]) -> list[str]:
    """Lines of columns. A column with nothing under its heading is left out."""
    columns = []
    for number, column in enumerate(zip(*rows, strict=True)):
        if any(column[1:]):
            cells = [printable(cell) for cell in column]
            width, pad = max(map(len, cells)), str.rjust if number in right else str.ljust
            columns.append([pad(cell, width) for cell in cells])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def code_span(text: str) -> str:
    """For a Markdown table's cell. Plain text there could still become a mention or a link."""
    if not text:
        return ""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " if len(fence) > 1 or text != text.strip() else ""
    return fence + space + printable(text).replace("|", r"\|") + space + fence


def markdown_row(cells: Row) -> str:
    return f"| {' | '.join(cells)} |"
