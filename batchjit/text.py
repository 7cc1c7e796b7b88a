"""Sizes, counts and paths, as people write and read them."""

import os
import re

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def parse_size(text: str) -> int:
    """Read `64MiB` or `8G`. Every unit is a power of 1024."""
    found = re.fullmatch(r"\s*(\d{1,20}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", text.lower())
    if not found:
        raise ValueError(f"`{text}` is not a size; write one like 64MiB or 8G")
    return int(float(found[1]) * (1 << 10 * " kmgt".index(found[2] or " ")))


def show_size(size: float) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if abs(size) >= unit:
            return f"{size / unit:.1f} {name}"
    return f"{size:.0f} B"


def absolute(path: str) -> str | None:
    """None if the path starts from a current folder that has been removed."""
    try:
        return os.path.abspath(path)
    except FileNotFoundError:
        return None


def shown(path: str) -> str:
    """A path as short as it can be written from the current folder."""
    here, path = absolute("."), absolute(path) or path
    return path.removeprefix(here.rstrip("/") + "/") if here else path


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
