"""Read the front end's own account of a compile, which `-Xcudafe=--list=FILE` writes.

Each line starts with a letter. `N` is a line as written, `X` the same after splicing and macro
expansion, `S` a line that an `#if` skipped, and `L 12 "k.cu"` says where the next line is from.
So nothing here has to guess how the compiler reads a text.
"""

import re

# These last no longer than a statement, or steer only diagnostics, which a PCH does keep.
_HARMLESS = (
    rb"(?:once|unroll|(?:nv_)?diag_[a-z]+|nv_diagnostic|nv_exec_check_disable|hd_warning_disable"
    rb"|warning|message|(?:GCC|clang)[ \t]+(?:diagnostic|system_header))\b"
)
_WORD = re.compile(rb"ragma\b")
# Only blanks and comments can stand before a directive's `#`, or between it and `pragma`.
_DIRECTIVE = re.compile(rb"(?:^.|\r|\*/)\s*(?:#|%:|\?\?=)?\s*p$")
_HARMLESS_DIRECTIVE = re.compile(rb"[ \t]+" + _HARMLESS)
# An operand that is a macro shows again, as a string, in an X line.
_HARMLESS_OPERATOR = re.compile(rb'[ \t]*\([ \t]*(?:"[ \t]*%b|[\w#]++(?!"))' % _HARMLESS)


def unknown_pragma(expanded: str) -> int | None:
    """The same question as `Listing.unknown_pragma`, for a preprocessor's output."""
    lines = "X" + expanded.replace("\n", "\nX")
    position = Listing(lines.encode("latin-1"), "").unknown_pragma()
    return position and position - lines.count("\n", 0, position) - 1


class Listing:
    def __init__(self, text: bytes, source: str) -> None:
        self._text, self._source = text, source.encode()

    def _line_before(self, position: int) -> bytes:
        return self._text[self._text.rfind(b"\n", 0, position) + 1 : position]

    def first(self, text: str) -> int:
        """Where a text first stands, or else the end."""
        position = self._text.find(text.encode())
        return len(self._text) if position < 0 else position

    def unknown_pragma(self) -> int | None:
        """Where the first pragma stands that is not known to be harmless."""
        for word in _WORD.finditer(self._text):
            before = self._line_before(word.start())
            if before[:1] not in (b"N", b"X"):
                continue
            if before.endswith(b"_P"):
                harmless = _HARMLESS_OPERATOR
            elif _DIRECTIVE.search(before):
                harmless = _HARMLESS_DIRECTIVE
            else:
                continue
            if not harmless.match(self._text, word.end()):
                return word.start()
        return None

    def source_name(self) -> int | None:
        """Where a macro first gave the source's name, as `__BASE_FILE__` does."""
        for found in re.finditer(rb'"%b["\\]' % re.escape(self._source), self._text):
            if self._line_before(found.start()).startswith(b"X"):
                return found.start()
        return None

    def source_line(self, position: int) -> int:
        """The line of the source that was being read at a position. 0 is before the source."""
        start = self._text.rfind(b' "%b"' % self._source, 0, position)
        while start >= 0 and not re.fullmatch(rb"L \d+", mark := self._line_before(start)):
            start = self._text.rfind(b' "%b"' % self._source, 0, start)
        if start < 0:
            return 0
        own = self._text[start:position].partition(b"\nL ")[0]
        return int(mark[2:]) - 1 + own.count(b"\nN") + own.count(b"\nS")
