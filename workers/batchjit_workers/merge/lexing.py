"""Cut C++ into lines and tokens, and decline what two readers might cut differently."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_NOT_CODE = re.compile(
    r"""//(?:[^\n\\]++|\\.?)*+ | /\*.*?(?:\*/|\Z) | \\\n
    | R"(?P<fence>[^\s()\\]{0,16})\(.*?\)(?P=fence)" | "(?:[^"\\\n]++|\\.)*+"
    | (?<=[0-9a-fA-F])'(?=[0-9a-fA-F]++(?:'[0-9a-fA-F]++)*+(?!'))
    | '(?:[^'\\\n]++|\\.)++' | (?P<open>["'][^\n]*+)""",
    re.VERBOSE | re.DOTALL,
)
_ODD_ANYWHERE = re.compile(
    r"[\r\f\v]|\?\?[/']|\\[ \t]+\n|\w(?:\\\n)+[\w\"']|[*/:](?:\\\n)+[*/:]"
    r"|__has_include\s*\(\s*<[^>\n]*/[/*]"
)
_ODD_IN_CODE = re.compile(r"\?\?|%:|<%")
_DIRECTIVE = re.compile(r"[ \t]*#[ \t]*(\w*)")
WORD = re.compile(r"(?!\d)[\w$]+")


class Declined(Exception):
    """Why these variants must not be merged, as a sentence without its subject."""

    def __init__(self, reason: str, file: str = "", line: int = 0, *, sign: str = "") -> None:
        """Where the place is not known, `sign` is a pattern to find it by."""
        self.reason, self.file, self.line, self.sign = reason, file, line, sign


class DeclinedGroup(Declined):
    """For a reason that may well lie in this group's values alone, such as an error."""


class Piece(NamedTuple):
    """One directive, or the lines between two."""

    # The directive's name, such as "define". Empty for code.
    word: str
    text: str
    # The same length as `text`, with blanks for comments and for the insides of literals.
    code: str
    line: int
    end: int

    @property
    def is_code(self) -> bool:
        return not self.word

    def words(self) -> list[str]:
        """The identifiers, after the directive's name."""
        return WORD.findall(self.code)[1 if self.word else 0 :]


def _blank(found: re.Match[str]) -> str:
    text = found[0]
    if text[0] in "/\\" or len(text) < 2:
        return " " * len(text)
    return '"' + " " * (len(text) - 2) + '"'


def masked(text: str) -> str:
    """Only the code. A line end inside a comment or a literal, or after a backslash, is gone."""
    return _NOT_CODE.sub(_blank, text)


def pieces(text: str) -> Iterator[Piece]:
    code, start, line = masked(text), 0, 1
    directives = re.finditer(r"^[ \t]*#.*\n?", code, re.MULTILINE)
    for first, last in [*(each.span() for each in directives), (len(text), len(text))]:
        for begin, end, is_code in ((start, first, True), (first, last, False)):
            if code[begin:end].strip():
                name = "" if is_code else _DIRECTIVE.findall(code[begin:end])[0] or "#"
                yield Piece(name, text[begin:end], code[begin:end], line, end)
            line += text.count("\n", begin, end)
        start = last


def check_plain(text: str, file: str) -> None:
    """Decline a text whose lines `pieces` might not see as the compiler does."""
    hiding = (each for each in _NOT_CODE.finditer(text) if "/*" in (each["open"] or ""))
    if odd := _ODD_ANYWHERE.search(text) or _ODD_IN_CODE.search(masked(text)) or next(hiding, None):
        raise Declined(
            f"{odd[0][:20]!r} is a spelling that batchjit does not read; write it plainly",
            file,
            text.count("\n", 0, odd.start()) + 1,
        )
