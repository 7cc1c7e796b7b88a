"""Cut expanded C++ into statements, with each pair of brackets as one token."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from batchjit_workers.cpp.text import WORD, masked

CLOSERS = {"(": ")", "[": "]", "{": "}"}
_TOKEN = re.compile(r'^[ \t]*#.*|[\w$]+|" *"|::|->|\.\.\.|[<>=!]=|<<|(?<=\s)<\s|\S', re.MULTILINE)
# Followed by brackets that are neither a name nor parameters.
_ATTRIBUTE = re.compile(r"__\w+__|__declspec|alignas|_Pragma|decltype|noexcept|requires|explicit")
_BEFORE_A_VALUE = ("return", "else", "do", "and", "or", "not", "sizeof")


class Token(NamedTuple):
    # For a bracket, its opening character. A `<` between blanks is taken for a comparison, and
    # keeps one of them. If that is wrong, a `>` is left over, which no declaration may have.
    text: str
    offset: int
    inner: tuple["Token", ...] = ()

    def spelled(self) -> str:
        return " ".join([self.text, *(each.spelled() for each in self.inner)])


class Unbalanced(Exception):
    def __init__(self, offset: int) -> None:
        self.offset = offset


def tree(text: str) -> tuple[Token, ...]:
    stack: list[tuple[Token, list[Token]]] = [(Token("", 0), [])]
    for found in _TOKEN.finditer(masked(text)):
        token, (opener, siblings) = Token(found[0], found.start()), stack[-1]
        if token.text in CLOSERS:
            stack.append((token, []))
        elif token.text == CLOSERS.get(opener.text):
            stack.pop()
            stack[-1][1].append(opener._replace(inner=tuple(siblings)))
        elif token.text in ")]}":
            raise Unbalanced(token.offset)
        elif token.text.strip() == "<" and siblings and siblings[-1].text == "template":
            siblings.append(token._replace(text="<"))
        elif not token.text.lstrip().startswith("#"):
            siblings.append(token)
    if len(stack) > 1:
        raise Unbalanced(stack[-1][0].offset)
    return tuple(stack[0][1])


def has_attribute(tokens: Sequence[Token], attribute: str) -> bool:
    """Whether a CUDA attribute is among them, expanded or not."""
    return any(
        each.text == f"__{attribute}__"
        or (each.text == "(" and [attribute] in ([t.text for t in e.inner] for e in each.inner))
        for each in tokens
    )


def statements(tokens: tuple[Token, ...]) -> Iterator[list[Token]]:
    """Each without its semicolon. A function or a namespace ends at its braces."""
    statement: list[Token] = []
    for number, token in enumerate(tokens):
        if token.text == "(" and statement and statement[-1].text == "_Pragma":
            statement.pop()
            continue
        if token.text != ";":
            statement.append(token)
        following = tokens[number + 1].text if number + 1 < len(tokens) else ";"
        if statement and (token.text == ";" or _ends_at_braces(statement, following)):
            yield statement
            statement = []
    if statement:
        yield statement


def _ends_at_braces(statement: list[Token], following: str) -> bool:
    if statement[-1].text != "{" or following in (",", "{"):
        return False
    words = [each.text for each in without_templates(statement)]
    if "namespace" in words[:2] or (len(statement) == 3 and statement[1].text.startswith('"')):
        return True
    return "operator" in words or ("(" in words and "=" not in words[: words.index("(")])


def without_templates(statement: list[Token]) -> list[Token]:
    """Without attributes, `template`, and all that stands in angle brackets."""
    kept: list[Token] = []
    opened: list[int] = []
    for token in statement:
        last = kept[-1].text if kept else ""
        if token.text == "(" and _ATTRIBUTE.fullmatch(last):
            kept[-1:] = [Token("auto", token.offset)] if last == "decltype" else []
        elif token.text == "[" and [each.text for each in token.inner] == ["["]:
            continue
        elif token.text == ">" and opened:
            del kept[opened.pop() :]
            kept[-1:] = [] if kept[-1].text == "template" else kept[-1:]
        else:
            if token.text == "<" and last != "operator" and WORD.fullmatch(last):
                opened.append(len(kept))
            elif token.text == "=" and "template" not in (each.text for each in kept):
                # In `a = b < c, d = e > f` the first bracket was a comparison.
                opened.clear()
            kept.append(token)
    return kept


def head_of(statement: list[Token]) -> str:
    """All of a declaration but a function's body."""
    head = statement[:-1] if statement[-1].text == "{" else statement
    return " ".join(each.spelled() for each in head)


def unqualified_words(group: tuple[Token, ...], *, inside: bool = False) -> Iterator[Token]:
    """Those that may be part of an expression, and follow no `.`, `->` or `::`."""
    after_equals, angles = False, 0
    for before, token in itertools.pairwise((Token("", 0), *group)):
        angles += (before.text == "<") - (before.text == ">")
        after_equals = before.text == "=" or (after_equals and before.text not in (";", "{"))
        angles = 0 if before.text in (";", "{") else angles
        if (inside or after_equals or angles) and before.text not in (".", "->", "::"):
            yield token
        yield from unqualified_words(token.inner, inside=True)


def used_names(statement: Sequence[Token]) -> list[Token]:
    """`f` and `g` in `using a::f, b::g`."""
    words = [each.text for each in statement]
    ends = zip(statement, [*words[1:], ","], strict=True)
    return [] if "=" in words else [token for token, following in ends if following == ","]


def may_be_a_lambda(before: str, bracket: Token) -> bool:
    """Whether it is a `[` that is neither a subscript nor an attribute."""
    is_attribute = [each.text for each in bracket.inner] == ["["]
    is_subscript = before == "[" or (WORD.fullmatch(before) and before not in _BEFORE_A_VALUE)
    return bracket.text == "[" and not is_attribute and not is_subscript
