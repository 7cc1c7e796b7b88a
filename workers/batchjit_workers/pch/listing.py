"""Read the front end's own account of a compile, which `-Xcudafe=--list=FILE` writes.

Each line starts with a letter. `N` is a line as written, `X` the same after splicing and macro
expansion, `S` a line that an `#if` skipped, and `L 12 "k.cu"` says where the next line is from.
So nothing here has to guess how the compiler reads a text.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

# These last no longer than a statement, or steer only diagnostics, which a PCH does keep.
_HARMLESS = (
    rb"(?:once|unroll|(?:nv_)?diag_[a-z]+|nv_diagnostic|nv_exec_check_disable|hd_warning_disable"
    rb"|warning|message|(?:GCC|clang)[ \t]+(?:diagnostic|system_header))\b"
)
_MARK = re.compile(rb'L (\d+) "(.*)"')
_WORD = re.compile(rb"ragma\b")
# Only blanks and comments can stand before a directive's `#`, or between it and `pragma`.
_DIRECTIVE = re.compile(rb"(?:^.|\r|\*/)\s*(?:#|%:|\?\?=)?\s*p$")
_HARMLESS_DIRECTIVE = re.compile(rb"[ \t]+" + _HARMLESS)
# An operand that is a macro shows again, as a string, in an X line.
_HARMLESS_OPERATOR = re.compile(rb'[ \t]*\([ \t]*(?:"[ \t]*%b|[\w#]++(?!"))' % _HARMLESS)
# A line that is continued with backslashes is listed again in one piece, as an X line.
_RESTATED = re.compile(rb"(?:N.*\\\n)+N.*\nX")
_DEFINE = re.compile(rb"[NX][ \t]*#[ \t]*define[ \t]")
# A line that only looks like a #define lies in a comment or a raw string, which ends like this.
_END_OF_NOT_CODE = re.compile(rb'\*/|\)[^\s()\\]*"|\r')
_PLAIN_DIRECTIVE = re.compile(rb"[ \t]+(\w(?:[^\\/\r\n]|/(?!\*))*)$", re.MULTILINE)
_PLAIN_OPERATOR = re.compile(rb'[ \t]*\([ \t]*"(\w(?:[^\\"/\r\n]|\\")*)"[ \t]*\)')


class Pragma(NamedTuple):
    position: int
    # What follows `#pragma`. None unless it is spelled plainly, on one line.
    text: bytes | None


def unknown_pragma(expanded: str) -> int | None:
    """Where the first of `Listing.unusual_pragmas` stands in a preprocessor's output."""
    lines = "X" + expanded.replace("\n", "\nX")
    first = next(Listing(lines.encode("latin-1"), "").unusual_pragmas(), None)
    return first and first.position - lines.count("\n", 0, first.position) - 1


class Listing:
    def __init__(self, text: bytes, source: str) -> None:
        self._text, self._source = text, source.encode()
        self.end = len(text)

    def _line_before(self, position: int) -> bytes:
        return self._text[self._text.rfind(b"\n", 0, position) + 1 : position]

    def first(self, text: str) -> int:
        """Where a text first stands, or else the end."""
        position = self._text.find(text.encode())
        return self.end if position < 0 else position

    def unusual_pragmas(self) -> Iterator[Pragma]:
        """The pragmas that took effect, or may have, and are not known to be harmless."""
        for word in _WORD.finditer(self._text):
            before = self._line_before(word.start())
            if before[:1] not in (b"N", b"X") or self._is_restated(word.start() - len(before)):
                continue
            if before.endswith(b"_P"):
                # `#define PACK _Pragma("pack(1)")` does nothing. Each use shows in an X line.
                only_defined = _DEFINE.match(before) and not _END_OF_NOT_CODE.search(before)
                if not only_defined and not _HARMLESS_OPERATOR.match(self._text, word.end()):
                    plain = _PLAIN_OPERATOR.match(self._text, word.end())
                    yield Pragma(word.start(), plain and plain[1].replace(b'\\"', b'"'))
            elif _DIRECTIVE.search(before) and not _HARMLESS_DIRECTIVE.match(
                self._text, word.end()
            ):
                plain = _PLAIN_DIRECTIVE.match(self._text, word.end())
                yield Pragma(word.start(), plain and plain[1])

    def _is_restated(self, line_start: int) -> bool:
        if self._text.endswith(b"\\\n", 0, line_start):
            line_start = self._text.rfind(b"\n", 0, line_start - 1) + 1
        return bool(_RESTATED.match(self._text, line_start))

    def source_name(self) -> int | None:
        """Where a macro first gave the source's name, as `__BASE_FILE__` does."""
        for found in re.finditer(rb'"%b["\\]' % re.escape(self._source), self._text):
            if self._line_before(found.start()).startswith(b"X"):
                return found.start()
        return None

    def place(self, position: int) -> tuple[str, int]:
        """The file and the line that were being read at a position."""
        start = self._text.rfind(b"\nL ", 0, position + 1) + 1
        mark = _MARK.match(self._text, start)
        if not mark:
            return "", 0
        passed = self._text[start:position]
        lines = max(passed.count(b"\nN") + passed.count(b"\nS"), 1)
        return os.fsdecode(mark[2]), int(mark[1]) - 1 + lines

    def source_line(self, position: int) -> int:
        """The line of the source that was being read at a position. 0 is before the source."""
        start = self._text.rfind(b' "%b"' % self._source, 0, position)
        while start >= 0 and not re.fullmatch(rb"L \d+", mark := self._line_before(start)):
            start = self._text.rfind(b' "%b"' % self._source, 0, start)
        if start < 0:
            return 0
        own = self._text[start:position].partition(b"\nL ")[0]
        return int(mark[2:]) - 1 + own.count(b"\nN") + own.count(b"\nS")
