"""A TOML file whose values know their dotted key and line, for error messages."""

import os
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from typing import Any, NoReturn, TypeVar

from batchjit.errors import ConfigError, suggest
from batchjit.manifest.lines import lines_of
from batchjit.text import MIB, shown

T = TypeVar("T")
Value = str | bool

MAX_BYTES = 4 * MIB
MAX_DEPTH = 16

# tomllib takes quadratic time over a long dotted key, so those are refused unparsed.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){200}""")


def text_of(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else value


class Node:
    def __init__(self, file: str, text: str, value: Any, key: tuple[str | int, ...] = ()) -> None:
        self.file, self.text, self.value, self.key = file, text, value, key

    def line(self) -> int:
        """Where the key or the list item is written, or 0 for the whole file."""
        return lines_of(self.text).get(self.key, 0)

    def where(self) -> str:
        dotted = "".join(
            f"[{part}]"
            if isinstance(part, int)
            else f".{part}"
            if re.fullmatch(r"[\w-]+", part)
            else f'."{part}"'
            for part in self.key
        )
        line = self.line()
        place = f"{shown(self.file)}:{line}" if line else shown(self.file)
        return f"{place}: {dotted[1:]}" if dotted else place

    def fail(self, message: str) -> NoReturn:
        raise ConfigError(f"{self.where()}: {message}")

    def child(self, part: str | int) -> "Node":
        return Node(self.file, self.text, self.value[part], (*self.key, part))

    def table(self, known: Collection[str] | None = None) -> dict[str, "Node"]:
        if not isinstance(self.value, dict):
            self.fail("expected a table, like { KEY = value } or a [section]")
        children = {name: self.child(name) for name in self.value}
        for name, child in children.items():
            if known is not None and name not in known:
                child.fail(f"unknown key; {suggest(name, known)}")
        return children

    def items(self) -> list["Node"]:
        """A list's items. Anything else stands for a list of one."""
        if isinstance(self.value, list):
            return [self.child(number) for number in range(len(self.value))]
        return [self]

    def string(self) -> str:
        if not isinstance(self.value, str) or not self.value.strip():
            self.fail("expected some text in quotes")
        return text_of(self.scalar())

    def boolean(self) -> bool:
        if not isinstance(self.value, bool):
            self.fail("expected true or false, without quotes")
        return self.value

    def scalar(self) -> Value:
        if isinstance(self.value, bool):
            return self.value
        if not isinstance(self.value, str | int | float):
            self.fail("expected a string, a number, true or false")
        if re.search(r"[\0\r\n]", str(self.value)):
            self.fail("a line break or NUL cannot stand here; write the value on one line")
        return str(self.value)

    def choice(self, choices: Collection[str]) -> str:
        word = text_of(self.scalar())
        if word not in choices:
            self.fail(f"`{word}` is not a valid value; {suggest(word, choices)}")
        return word

    def parsed(self, parse: Callable[[str], T]) -> T:
        try:
            return parse(text_of(self.scalar()))
        except ValueError as error:
            self.fail(str(error))


def copied(file: str, value: object, depth: int = 0) -> Any:
    """A manifest that a program made, in the types that TOML would give."""
    if depth > MAX_DEPTH:
        raise ConfigError(f"{shown(file)}: nested more than {MAX_DEPTH} levels deep; flatten it")
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise ConfigError(f"{shown(file)}: the key {key!r} is not text; write a string")
        return {copied(file, key): copied(file, each, depth + 1) for key, each in value.items()}
    if isinstance(value, range) and value[MAX_BYTES:]:
        raise ConfigError(f"{shown(file)}: {value} has over {MAX_BYTES:,} values; shorten it")
    if isinstance(value, list | tuple | range):
        return [copied(file, each, depth + 1) for each in value]
    if isinstance(value, str | os.PathLike):
        text = str.__str__(os.fsdecode(value))
        if half := re.search("[\ud800-\udfff]", text):
            around = ascii(text[max(half.start() - 20, 0) : half.end() + 20])
            raise ConfigError(f"{shown(file)}: {around} is not valid Unicode; decode it as UTF-8")
        return text
    # One of NumPy's scalars.
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, float):
        return float(value)
    # Whatever else it is, its key's reader refuses it by name.
    return value.__index__() if hasattr(value, "__index__") else None


def parse(file: str, data: bytes) -> Node:
    name = shown(file)
    too_deep = f"{name}: nested more than {MAX_DEPTH} levels deep; flatten it"
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n")
        if _LONG_KEY.search(text):
            raise ConfigError(too_deep)
        value = tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{name}:{line}: not UTF-8 text; save the file as UTF-8") from None
    except ValueError as error:
        place = re.search(r" \(at line (\d+), column (\d+)\)", str(error))
        if not place:
            raise ConfigError(f"{name}: not valid TOML: {error}") from None
        quoted = text.split("\n")[int(place[1]) - 1][:200].replace("\t", " ")
        raise ConfigError(
            f"{name}:{place[1]}: not valid TOML: {str(error).replace(place[0], '')}\n"
            f"  {quoted}\n  {'^':>{min(int(place[2]), 200)}}"
        ) from None
    except RecursionError:
        raise ConfigError(too_deep) from None
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    if level:
        raise ConfigError(too_deep)
    return Node(file, text, value)
