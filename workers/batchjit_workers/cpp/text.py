"""Tell code from comments, literals and directives.

Texts are decoded as Latin-1, through which any bytes pass unchanged.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_NOT_CODE = re.compile(
    r"""
      //(?:[^\n\\]++|\\.?)*+                          # a comment, which a backslash continues
    | /\*.*?(?:\*/|\Z)
    | \\\n                                            # a line splice
    | R"(?P<fence>[^\s()\\]{0,16})\(.*?\)(?P=fence)"  # a raw string
    | "(?:[^"\\\n]++|\\.)*+"
    | (?<=[0-9a-fA-F])'(?=[0-9a-fA-F]++(?:'[0-9a-fA-F]++)*+(?!'))  # the separator in 1'000
    | '(?:[^'\\\n]++|\\.)++'
    | (?P<open>["'][^\n]*+)                           # never closed, as in `#error don't`
    """,
    re.VERBOSE | re.DOTALL,
)
_ODD_ANYWHERE = re.compile(
    r"""
      [\r\f\v]                            # may or may not end a line
    | \?\?[/']                            # the trigraphs of a backslash and of ^
    | \\[ \t]+\n                          # a splice for some compilers only
    | \w(?:\\\n)+[\w"']                   # a splice inside a word
    | [*/:](?:\\\n)+[*/:]                 # or inside //, /*, */ or ::
    | __has_include\s*\(\s*<[^>\n]*/[/*]  # a header's name that looks like a comment
    """,
    re.VERBOSE,
)
# Trigraphs, and the digraphs of # and {.
_ODD_IN_CODE = re.compile(r"\?\?|%:|<%")
# For masked text, where each directive is one line.
DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(?P<word>\w*)(?P<rest>.*)\n?", re.MULTILINE)
_STATEMENT = re.compile(r"([^{};]*)([{};])")
WORD = re.compile(r"(?!\d)[\w$]+")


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
    """Only the code, with every offset as it was: `f("a;") // x` gives `f("  ")     `.

    A line end inside a comment or a literal, or after a backslash, becomes a blank too.
    """
    return _NOT_CODE.sub(_blank, text)


def without_directives(code: str) -> str:
    """For masked text. Every offset stays as it was."""
    return DIRECTIVE.sub(lambda found: "\n".rjust(len(found[0])), code)


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def statements(code: str) -> list[tuple[str, str]]:
    """Masked text, cut at each `{`, `}` and `;`: what stands before that mark, and the mark."""
    return _STATEMENT.findall(code + ";")


def pieces(text: str) -> Iterator[Piece]:
    code, start, line = masked(text), 0, 1
    directives = [(*each.span(), each["word"] or "#") for each in DIRECTIVE.finditer(code)]
    for first, last, word in [*directives, (len(text), len(text), "")]:
        # The code above the directive, and then the directive.
        for begin, end, name in ((start, first, ""), (first, last, word)):
            if code[begin:end].strip():
                yield Piece(name, text[begin:end], code[begin:end], line, end)
            line += text.count("\n", begin, end)
        start = last


def odd_spelling(text: str) -> re.Match[str] | None:
    """A place where `pieces` might not see the lines as the compiler does."""
    hiding = (each for each in _NOT_CODE.finditer(text) if "/*" in (each["open"] or ""))
    return _ODD_ANYWHERE.search(text) or _ODD_IN_CODE.search(masked(text)) or next(hiding, None)


def unqualified(name: str = "") -> str:
    """A pattern for a name that is no member and follows no `::`. Without one, for its place.

    The name comes first, which makes a search many times faster.
    """
    word = re.escape(name)
    return rf"{word}(?<![\w.]{word})(?<![^-]->{word})(?<!::{word})"
