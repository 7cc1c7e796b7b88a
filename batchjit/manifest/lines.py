"""The line of each key and list item in a TOML text. tomllib keeps no positions."""

import functools
import re
import tomllib

Key = tuple[str | int, ...]

_GAP = re.compile(r"(?:[\s,]++|#[^\n]*+)*+")
_QUOTED = r""""(?:[^"\\]++|\\.)*+"|'[^']*+'"""
_KEY_PART = re.compile(rf"[ \t]*+([^\s\"'.=\]]++|{_QUOTED})[ \t]*+([.=\]])")
_SCALAR = re.compile(
    rf'"""(?:[^"\\]++|\\.|"(?!""))*+"{{3,5}}|\'\'\'.*?\'{{3,5}}|{_QUOTED}|[^,\]}}#\n]++', re.DOTALL
)


@functools.lru_cache(maxsize=1)
def lines_of(text: str) -> dict[Key, int]:
    """The text must be valid TOML. A table without a header counts where it is first named."""
    return _Reader(text).document()


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._position, self._line = text, 0, 1
        self._lines: dict[Key, int] = {}
        # For each [[list of tables]], the number of its latest.
        self._latest: dict[Key, int] = {}

    def document(self) -> dict[Key, int]:
        table: Key = ()
        while self._next():
            if self._skip("[["):
                table = self._key(())
                self._skip("]")
                self._latest[table] = self._latest.get(table, -1) + 1
                table = (*table, self._latest[table])
            elif self._skip("["):
                table = self._key(())
            else:
                self._value(self._key(table))
                continue
            self._lines[table] = self._line
        return self._lines

    def _key(self, key: Key) -> Key:
        """Read a dotted key, and the `=` or `]` after it."""
        end = "."
        while end == ".":
            if key in self._latest:
                key = (*key, self._latest[key])
            name, end = self._take(_KEY_PART).groups()
            key = (*key, tomllib.loads(f"name = {name}")["name"] if name[0] in "\"'" else name)
            self._lines.setdefault(key, self._line)
        return key

    def _value(self, key: Key) -> None:
        self._next()
        self._lines.setdefault(key, self._line)
        if self._skip("["):
            number = 0
            while self._next() and not self._skip("]"):
                self._value((*key, number))
                number += 1
        elif self._skip("{"):
            while self._next() and not self._skip("}"):
                self._value(self._key(key))
        else:
            self._take(_SCALAR)

    def _next(self) -> bool:
        """Pass blanks, commas and comments, and say whether anything follows."""
        self._take(_GAP)
        return self._position < len(self._text)

    def _skip(self, mark: str) -> bool:
        if found := self._text.startswith(mark, self._position):
            self._position += len(mark)
        return found

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str]:
        found = pattern.match(self._text, self._position)
        assert found
        self._position = found.end()
        self._line += found[0].count("\n")
        return found
