"""List what a variant's own text declares outside functions and classes.

The text is the compiler's own expansion, so no macro hides anything. Only the usual forms of
declaration are understood, and any other is declined.
"""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from batchjit_workers import listing
from batchjit_workers.merge import lexing
from batchjit_workers.merge.lexing import WORD, Declined

_TOKEN = re.compile(r'^[ \t]*#.*|[\w$]+|" *"|::|->|\.\.\.|[<>=!]=|<<|\S', re.MULTILINE)
_MARKER = re.compile(r'^#(?:line)? (\d+)(?: "(.*)")?.*\n', re.MULTILINE)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# Followed by brackets that are neither a name nor parameters.
_ATTRIBUTE = re.compile(r"__\w+__|__declspec|alignas|_Pragma|decltype|noexcept|requires|explicit")
_CLASS_KEYS = ("struct", "class", "union", "enum")
_KEYWORDS = frozenset(
    WORD.findall(
        "auto bool char class const consteval constexpr constinit double enum extern final float"
        " inline int long short signed static struct typedef typename union unsigned void volatile"
        " template true false nullptr operator"
    )
)
# Each would show the namespace, or count across variants.
_TELLING = ("__PRETTY_FUNCTION__", "__builtin_FUNCTION", "typeid", "source_location")


class Token(NamedTuple):
    # For a bracket, its opening character.
    text: str
    offset: int
    inner: tuple["Token", ...] = ()


class Name(NamedTuple):
    text: str
    # Whether a call in a header could find it, which a kernel's launch never does.
    callable: bool
    file: str
    line: int


class Declarations:
    """What is added is kept, even if a later statement is declined."""

    def __init__(self) -> None:
        self.names: dict[str, Name] = {}
        # The namespaces that a using-directive names anywhere, in order.
        self._used: dict[str, None] = {}
        self._namespaces: set[str] = set()
        self.defines_types = False
        # The names that stand after a `.`, a `->` or a `::` somewhere.
        self.members: set[str] = set()
        self._text = self._file = ""
        self._aliases: dict[str, str] = {}

    def used(self) -> list[str]:
        """The headers' namespaces that a using-directive names."""
        return [each for each in self._used if each.split("::")[0] not in self._namespaces]

    def add(self, text: str, file: str) -> None:
        """Read one variant's text, which starts in `file`."""
        self._text, self._file, self._aliases = text, file, {}
        if (position := listing.unknown_pragma(text)) is not None:
            raise self._declined("this pragma could reach the next variant", position)
        tree = self._tree()
        nested: list[tuple[str, tuple[Token, ...]]] = []
        self._anywhere(tree)
        self._scope(tree, nested, named=False)
        for name, body in nested:
            # Its names matter only if a using-directive brings them out.
            brought = any(name in each.split("::") for each in self._used)
            self._scope(body, nested, named=not brought)

    def _place(self, offset: int) -> tuple[str, int]:
        file, line, start = self._file, 1, 0
        for marker in _MARKER.finditer(self._text, 0, offset):
            file, line, start = marker[2] or file, int(marker[1]), marker.end()
        return file, line + self._text.count("\n", start, offset)

    def _declined(self, reason: str, offset: int) -> Declined:
        return Declined(reason, *self._place(offset))

    def _tree(self) -> tuple[Token, ...]:
        stack: list[tuple[Token, list[Token]]] = [(Token("", 0), [])]
        for found in _TOKEN.finditer(lexing.masked(self._text)):
            token = Token(found[0], found.start())
            if token.text in _CLOSERS:
                stack.append((token, []))
            elif token.text == _CLOSERS.get(stack[-1][0].text):
                opener, inner = stack.pop()
                stack[-1][1].append(opener._replace(inner=tuple(inner)))
            elif token.text in ")]}":
                raise self._declined("this bracket closes nothing", token.offset)
            elif not token.text.lstrip().startswith("#"):
                stack[-1][1].append(token)
        if len(stack) > 1:
            raise self._declined("this bracket is never closed", stack[-1][0].offset)
        return tuple(stack[0][1])

    def _anywhere(self, tokens: tuple[Token, ...], call: str = "", local: bool = False) -> None:
        """Find what matters at any depth. `call` is the name before these tokens' bracket."""
        texts = [each.text for each in tokens] + [";", ";"]
        for number, token in enumerate(tokens):
            word, before, after = token.text, texts[number - 1], texts[number + 1]
            if word in _CLOSERS:
                lambda_ = word == "[" and after in "({" and before in ("=", ",", ";", "return")
                self.defines_types |= lambda_
                opens = "namespace" in texts[max(number - 8, 0) : number] or before.startswith('"')
                self._anywhere(token.inner, before, local or (word == "{" and not opens))
            elif word in ("namespace", "extern"):
                statement = tokens[number + 1 : texts.index(";", number)]
                path = "".join(each.text for each in statement)
                if before == "using":
                    first, separator, rest = path.removeprefix("::").partition("::")
                    self._used[self._aliases.get(first, first) + separator + rest] = None
                elif word == "namespace" and texts[number + 2] == "=":
                    first, separator, rest = path.partition("=")[2].partition("::")
                    self._aliases[after] = self._aliases.get(first, first) + separator + rest
                elif word == "extern" and local and not _has(statement, "shared"):
                    raise self._declined(
                        "an extern inside a function may name a header's", token.offset
                    )
            elif word in _TELLING and "assert" not in call:
                raise self._declined(f"{word} would show the variant's namespace", token.offset)
            elif before in (".", "->", "::"):
                self.members.add(word)
            self.defines_types |= word in _CLASS_KEYS and before not in "<,"

    def _scope(
        self, tokens: tuple[Token, ...], nested: list[tuple[str, tuple[Token, ...]]], *, named: bool
    ) -> None:
        """Inside a `named` namespace of the variant's, names are found as they are alone."""
        for statement in _statements(tokens):
            words = [each.text for each in statement]
            words = words[1:] if words[:2] == ["inline", "namespace"] else words
            first, last = statement[0], statement[-1]
            if words[0] == "extern" and words[1:2] and words[1].startswith('"'):
                if any(
                    body[0].offset <= first.offset <= body[-1].offset for _, body in nested if body
                ):
                    raise self._declined('`extern "C"` stands in a namespace', first.offset)
                if words[2:] == ["{"]:
                    if any(each.text == "namespace" for each in last.inner):
                        raise self._declined('a namespace stands in `extern "C"`', first.offset)
                    self._scope(last.inner, nested, named=named)
                    continue
            if words[0] == "namespace" and last.text == "{":
                if len(words) > 2 and not named:
                    self._declare(statement[len(statement) - len(words) + 1], callable=False)
                if len(words) > 2 and first.text != "inline":
                    self._namespaces.update(words[1:-1:2])
                    nested += [(words[-2], last.inner), *((each, ()) for each in words[1:-2:2])]
                else:
                    self._scope(last.inner, nested, named=named)
            elif not named:
                self._declaration(statement)

    def _declaration(self, statement: list[Token]) -> None:
        first, last = statement[0], statement[-1]
        if first.text == "static_assert" or [each.text for each in statement[:2]] == [
            "using",
            "namespace",
        ]:
            return
        if first.text == "namespace":
            # An alias can only repeat one of the headers', or be an error when it is alone too.
            return self._declare(statement[1], callable=False)
        tokens = _without_templates(statement)
        words = [each.text for each in tokens]
        if "operator" in words and words[words.index("operator") - 1] != "::":
            raise self._declined(
                "a free operator would hide the headers' own; make it a member or a friend, or"
                " move it to a header that depends on no matrix macro",
                tokens[words.index("operator")].offset,
            )
        if words[:1] == ["using"] and "enum" not in words:
            if "=" in words:
                return self._declare(tokens[1], callable=False)
            if "," not in words:
                return self._declare(last, callable=True)
        if "operator" in words:
            return
        key = next((n for n, word in enumerate(words) if word in _CLASS_KEYS), len(words))
        end = next((n for n, word in enumerate(words) if word in "({=["), len(words))
        if key < end and (words[end:][:1] == ["{"] or len(words) - key <= 3 or ":" in words):
            tokens = self._class(tokens[key:], end - key)
            if len(tokens) < 2:
                return
        self._declarators(tokens, is_kernel=_has(statement[:-1], "global"))

    def _class(self, tokens: list[Token], body: int) -> list[Token]:
        """Declare a class or an enum, and return a stand-in for it with what follows."""
        head = tokens[1:body]
        scoped = tokens[0].text != "enum" or (head and head[0].text in _CLASS_KEYS)
        name = next((each for each in head if each.text not in _KEYWORDS), None)
        if name and name.text != ":":
            self._declare(name, callable=False)
        elif tokens[0].text == "union" and len(tokens) == body + 1:
            raise self._declined("an unnamed union declares its members here", tokens[0].offset)
        if tokens[body:] and not scoped:
            items = (Token(",", 0), *tokens[body].inner)
            for before, item in itertools.pairwise(items):
                if before.text == "," and WORD.fullmatch(item.text):
                    self._declare(item, callable=False)
        if tokens[body:]:
            return [tokens[0], *tokens[body + 1 :]]
        return [tokens[0], *head[1:]] if len(head) == 2 and head[0] is name else []

    def _declarators(self, tokens: list[Token], *, is_kernel: bool) -> None:
        words = [each.text for each in tokens] + [";"]
        end = next(n for n, word in enumerate(words) if word in ("(", "[", "=", "{", ",", ";"))
        if "::" in words[max(end - 2, 0) : end] or words[end - 2 : end - 1] == ["~"]:
            # A member of the variant's own class or namespace. Any other is an error when merged.
            return
        inner = tokens[end].inner if words[end] == "(" else ()
        name = words[end - 1]
        if (
            end < 2
            or name in _KEYWORDS
            or not WORD.fullmatch(name)
            or (inner and inner[0].text in "*&")
        ):
            raise self._declined(
                "batchjit cannot tell what this declares; write it as `TYPE name`, with a `using`"
                " for the type",
                tokens[min(end, len(tokens) - 1)].offset if tokens else 0,
            )
        self._declare(tokens[end - 1], callable=words[end] == "(" and not is_kernel)
        for number in range(end, len(tokens)):
            if words[number] == ",":
                rest = (
                    each for each in tokens[number + 1 :] if each.text not in ("*", "&", "const")
                )
                if (another := next(rest, None)) and WORD.fullmatch(another.text):
                    self._declare(another, callable=words[end] == "(")

    def _declare(self, token: Token, *, callable: bool) -> None:
        if token.text in _KEYWORDS:
            return
        known = self.names.get(token.text)
        if not known or (callable and not known.callable):
            self.names[token.text] = Name(token.text, callable, *self._place(token.offset))


def _has(tokens: "list[Token] | tuple[Token, ...]", attribute: str) -> bool:
    """Whether a CUDA attribute is among them, expanded or not."""
    return any(
        each.text == f"__{attribute}__"
        or (each.text == "(" and [attribute] in ([t.text for t in e.inner] for e in each.inner))
        for each in tokens
    )


def _statements(tokens: tuple[Token, ...]) -> Iterator[list[Token]]:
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
    words = [each.text for each in _without_templates(statement)]
    if "namespace" in words[:2] or (len(statement) == 3 and statement[1].text.startswith('"')):
        return True
    return "operator" in words or ("(" in words and "=" not in words[: words.index("(")])


def _without_templates(statement: list[Token]) -> list[Token]:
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
