"""Guess where the user's shared headers declare and call each function, from their text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from batchjit_workers.cpp.text import WORD, masked, unqualified
from batchjit_workers.merge.files import Files
from batchjit_workers.merge.homes import Home

_EVENT = re.compile(
    r"""
      ^[ \t]*\#[ \t]*(?P<directive>\w*).*
    | (?P<namespace> \b(?P<inline>inline\s+)? namespace\b (?P<path>[^;{]*) \{ )
    | (?P<linkage> \bextern\s*"[ ]*"\s*\{ )
    | [{}]
    | \busing\s+[\w:\s,]+::\s*(?P<used>\w+)\s*;
    # A call or a declaration: an unqualified name, any template arguments, and then arguments.
    | """
    + unqualified()
    + r"""
      (?P<call> operator\s*[^\s\w(]+ | \w+ ) (?= \s*(?:<[^;{}()]*>\s*)? \((?!\s*\)) )
    """,
    re.MULTILINE | re.VERBOSE,
)
_NO_FUNCTION = re.compile(
    r"__\w+__|if|for|while|switch|return|sizeof|alignof|alignas|decltype|noexcept|static_assert"
    r"|requires|void|bool|char|short|int|long|unsigned|float|double|asm|volatile|\w+_cast"
)
_DECLARATOR = re.compile(
    r"\b(?!(?:define|return|else|do)\b)\w+[\s*&>]+(operator\s*[^\s\w(]+|\w+)\s*\("
)

# For each open brace: the namespaces that it opens, or None if it is a function's or a class's.
_Braces = list[Home | None]


class Mention(NamedTuple):
    """A name before a bracket: a call, or a function's declaration."""

    name: str
    # None where a file's braces do not add up, as when a macro closes one.
    namespace: Home | None
    # Whether it stands directly in that namespace, and not in a function, a class or a macro.
    is_declaration: bool
    file: str
    # -1 where its parameters do not follow it.
    offset: int


class Mentions:
    def __init__(self, texts: dict[str, str], files: Files, shared: list[str]) -> None:
        """`texts` are all the headers that were read, and `shared` those that the source names."""
        self._texts, self._files = texts, files
        # In the order in which they are read.
        self.by_name: dict[str, list[Mention]] = {}
        # The namespaces that hold an anonymous one, each with a file.
        self.anonymous: dict[Home, str] = {}
        self._unbalanced: set[str] = set()
        for each in list(self._walk(shared)):
            unsure = each._replace(namespace=None) if each.file in self._unbalanced else each
            self.by_name.setdefault(each.name, []).append(unsure)

    def _walk(self, shared: list[str]) -> Iterator[Mention]:
        seen: set[str] = set()
        spans = [span for name in shared for span in self._files.closure(name, seen)]
        # A header that only a macro names comes last, where it is most likely to be late.
        walked = {name for name, _, _ in spans}
        unwalked = (
            n for n in self._texts if n not in walked and not self._files.belongs_to_toolkit(n)
        )
        spans += [(name, 0, len(self._texts[name])) for name in unwalked]
        codes: dict[str, str] = {}
        # For each file: its open braces, and those at each open #if.
        states: dict[str, tuple[_Braces, list[_Braces]]] = {}
        # A header starts inside the braces that are open where it is included.
        braces: _Braces = []
        depths: dict[str, int] = {}
        for file, start, end in spans:
            if file not in self._texts:
                continue
            if file not in codes:
                codes[file], states[file] = masked(self._texts[file]), (braces.copy(), [])
                depths[file] = len(braces)
            braces, saved = states[file]
            for event in _EVENT.finditer(codes[file], start, end):
                word, name = event["directive"], event["call"]
                if word is not None:
                    if word.startswith("if"):
                        saved.append(braces.copy())
                    elif word.startswith("el") and saved:
                        braces[:] = saved[-1]
                    elif word == "endif" and saved:
                        saved.pop()
                    elif word == "define":
                        yield from _mentions_in_a_macro(event[0], file)
                elif event["used"] or (name and not _NO_FUNCTION.fullmatch(name)):
                    namespace = tuple(part for each in braces for part in each or ())
                    yield from _mentions_at(event, namespace, file, is_outer=None not in braces)
                elif event[0] == "}":
                    del braces[-1:]
                elif not name:
                    if _opened_by(event) == ("",):
                        self.anonymous[tuple(p for each in braces for p in each or ())] = file
                    braces.append(_opened_by(event))
        self._unbalanced = {file for file in states if len(states[file][0]) != depths[file]}


def _mentions_at(
    event: re.Match[str], namespace: Home, file: str, *, is_outer: bool
) -> Iterator[Mention]:
    if event["used"]:
        # Wherever it stands, it hides what is further out.
        yield from (
            Mention(each, (*namespace, ""), True, file, -1) for each in WORD.findall(event[0])[1:]
        )
        return
    name = "".join(event["call"].split())
    yield Mention(name, namespace, is_outer, file, event.start())
    if is_outer and name.isupper():
        # A macro, which may declare any of its arguments.
        arguments = event.string[event.end() : event.string.find(")", event.end())]
        words = (each for each in WORD.findall(arguments) if not _NO_FUNCTION.fullmatch(each))
        yield from (Mention(each, namespace, True, file, -1) for each in words)


def _mentions_in_a_macro(line: str, file: str) -> Iterator[Mention]:
    """It may be expanded anywhere, so what it declares may be in any namespace, and late."""
    yield from (Mention(each, (), False, file, 0) for each in re.findall(r"(\w+)\s*\(", line)[1:])
    for each in _DECLARATOR.findall(line) if "{" in line or ";" in line else ():
        name = "".join(each.split())
        if not _NO_FUNCTION.fullmatch(name):
            yield from (Mention(name, None, declares, file, -1) for declares in (False, True))


def _opened_by(event: re.Match[str]) -> Home | None:
    # The names in `extern "C" {` and in an inline namespace belong to the namespace around it.
    if event["linkage"] or event["inline"]:
        return ()
    return tuple(WORD.findall(event["path"]) or [""]) if event["namespace"] else None
