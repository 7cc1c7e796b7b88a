"""Check the shared headers' text for ways in which they could notice that variants are merged.

The subtle way is argument-dependent lookup (ADL). A template finds a function that is declared
after it, if that function is in the namespace of an argument's type:

    template <class T> void run(T t) { step(t); }    // in a header
    struct Mine {};  void step(Mine);                // in the source

That still works when merged, as `Mine` and `step` move together. It does not if only one of the two
is the source's: `could_call` looks for such a function, and `reachable_by_own_types` for the
functions that such a type leads to. Both only read text, and err on the side of finding too much.
The compiler then says which of their finds matter.
"""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from batchjit_workers.cpp.text import WORD, masked
from batchjit_workers.merge.declarations import Declarations, Name
from batchjit_workers.merge.declined import Declined
from batchjit_workers.merge.files import Files
from batchjit_workers.merge.homes import Home
from batchjit_workers.merge.split import Split, mentioned

# The language calls these without naming them.
_IMPLICIT = ("begin", "end", "get")
# With `defined` in a macro, a test could be of any name that pasting makes.
_COMPUTED_TEST = re.compile(r"#\s*define\b.*\bdefined\b|\bdefined\s*[,)]")
_EVENT = re.compile(
    r"""
      ^[ \t]*\#[ \t]*(?P<directive>\w*).*
    | (?P<namespace> \b(?P<inline>inline\s+)? namespace\b (?P<path>[^;{]*) \{ )
    | (?P<linkage> \bextern\s*"[ ]*"\s*\{ )
    | [{}]
    | \busing\s+[\w:\s,]+::\s*(?P<used>\w+)\s*;
    # A call or a declaration: an unqualified name, any template arguments, and then arguments.
    | (?<![\w.>:]) (?P<call> operator\s*[^\s\w(]+ | \w+ ) (?= \s*(?:<[^;{}()]*>\s*)? \((?!\s*\)) )
    """,
    re.MULTILINE | re.VERBOSE,
)
# How far to read on for a function's parameters.
_PARAMETERS_LENGTH = 2000
_BUILT_IN_PARAMETER = re.compile(
    r"\s*(?:(?:const|volatile|unsigned|signed|u?int\d+_t|size_t|__half2?|__nv_bfloat162?"
    r"|u?(?:char|short|int|long|longlong|float|double)[1-4]?)\b\s*)+[\s*&]*(?:__restrict__\s*)?\w*\s*"
)
_CALL = re.compile(r"(?<![\w.>:])(\w+)\s*\(")
_NO_FUNCTIONS_NAME = re.compile(
    r"(?:#\s*define|\bstruct|\bclass|\btypename(?=\s+\w+\s*[,>=]))\s+(\w+)"
)
_CONVERSION = re.compile(r"operator\s+(?!new\b|delete\b)[A-Za-z_:]")
_ANONYMOUS = re.compile(r"namespace\s*\{")
_HARMLESS_CALL = re.compile(r"(?:assert\w*|printf)\s*\((?:(?:[^;()]|\([^;()]*\))*,)?\s*\Z")
_SHOWS_NAMES = re.compile("__PRETTY_FUNCTION__|__builtin_FUNCTION|source_location")
_NO_FUNCTION = re.compile(
    r"__\w+__|if|for|while|switch|return|sizeof|alignof|alignas|decltype|noexcept|static_assert"
    r"|requires|void|bool|char|short|int|long|unsigned|float|double|asm|volatile|\w+_cast"
)

# For each open brace: the namespaces that it opens, or None if it is a function's or a class's.
_Braces = list[Home | None]


class _Mention(NamedTuple):
    """A name before a bracket: a call, or a function's declaration."""

    name: str
    # None where a file's braces do not add up, as when a macro closes one.
    namespace: Home | None
    # Whether it stands directly in that namespace, and not in a function, a class or a macro.
    is_declaration: bool
    file: str
    # -1 where its parameters do not follow it.
    offset: int


class Shared:
    """The headers that were read above the first variant."""

    def __init__(self, names: Iterable[str], files: Files, head: str) -> None:
        self._files = files
        self.texts = {name: files.text(name) or "" for name in names}
        self._users = {n: text for n, text in self.texts.items() if not files.belongs_to_toolkit(n)}
        defines = (f"#define {each}\n" for each in files.given.defines)
        self._mentioned: dict[str, list[_Mention]] | None = None
        # Reading those also finds the files whose braces do not add up, and the namespaces that
        # hold an anonymous one, each with a file.
        self._unbalanced: set[str] = set()
        self._anonymous: dict[Home, str] = {}
        self._macros_above = "".join(defines) + head

    def check_blind_to(self, macros: set[str], built_in: str) -> None:
        """These macros are not defined above the first variant as they are for some of them."""
        if not macros:
            return
        for file, text in {**self.texts, "the compiler's own header": built_in}.items():
            if (name := mentioned(macros, text)) == "NDEBUG":
                raise Declined(
                    "the headers test NDEBUG; give each of its values a module or a profile"
                )
            if name:
                raise Declined(
                    f"{file} mentions {name}, which differs from variant to variant or is defined"
                    " below it; rename the macro, or give it a value in every variant",
                    locate_by=rf"#\s*(?:define|undef)\s+{name}\b",
                )
        for file, text in {**self._users, "`defines` or the source": self._macros_above}.items():
            if "defined" in text and _COMPUTED_TEST.search(masked(text)):
                raise Declined(
                    f"a macro in {file} expands to `defined`, so it could test {min(macros)};"
                    " give that a value in every variant"
                )

    def could_call(self, declared: Declarations) -> list[Name]:
        """The variant's functions that a template might find only because they are global."""
        found = []
        for name in declared.names.values():
            word = name.text
            if name.kind == "function" and (
                word in _IMPLICIT or word in declared.late or self._calls(word, self.texts)
            ):
                # No tripwire takes every list of template arguments.
                if (word in declared.late and word in declared.given_arguments) or self._calls(
                    word, self.texts, r"\s*<[^;{}]*>\s*\("
                ):
                    reason = f"a template could call `{word}`; rename the function"
                    raise Declined(reason, name.file, name.line)
                found.append(name)
        return found

    def _calls(self, name: str, files: Iterable[str], after: str = "") -> bool:
        # The name comes first in the pattern, which makes the search many times faster.
        alone = rf"{re.escape(name)}(?<![\w.>:]{re.escape(name)})\b"
        # A macro of the user's might put the brackets after it.
        users, toolkits = alone + after, alone + (after or r"\s*[(<]")
        return any(
            re.search(users if file in self._users else toolkits, self.texts[file])
            for file in files
        )

    def hiders(self, declared: Declarations, split: Split) -> list[str]:
        """The headers' functions that would hide a built-in one of that name, such as `max`.

        Alone, an own type that converts to a number leads to the built-in one again.
        """
        if not self._own_types_convert(declared):
            return []
        return [
            name
            for name, mentions in self._by_name(split).items()
            if len(mentions) > 1
            and any(each.is_declaration and each.namespace for each in mentions)
            and WORD.fullmatch(name)
            and name not in declared.names
        ]

    def check_anonymous_namespaces(self, declared: Declarations, split: Split) -> None:
        """Alone, a header's anonymous namespace and the source's are one and the same."""
        if declared.anonymous and any(map(_ANONYMOUS.search, self._users.values())):
            self._by_name(split)
            for home in declared.anonymous & self._anonymous.keys():
                reason = "this header and the source both have an anonymous namespace; name one"
                raise Declined(reason, self._anonymous[home])

    def _own_types_convert(self, declared: Declarations) -> bool:
        """A header's `Strong<Own>` may convert, and has the namespace of `Own` too."""
        texts = self._users.values()
        return declared.converts or (declared.defines_types and any(map(_CONVERSION.search, texts)))

    def _by_name(self, split: Split) -> dict[str, list[_Mention]]:
        if self._mentioned is None:
            self._mentioned = {}
            for each in list(self._mentions(split)):
                unsure = each._replace(namespace=None) if each.file in self._unbalanced else each
                self._mentioned.setdefault(each.name, []).append(unsure)
        return self._mentioned

    def reachable_by_own_types(
        self, declared: Declarations, split: Split
    ) -> list[tuple[Home, str]]:
        """Alone, a variant's type is in its home, and leads to the headers' functions there.

        That matters only for one which some call could not see anyway: one that is declared after
        the name was called, that another may hide, or that is called from outside its namespace.
        A macro may declare a function or open a namespace, so any two declarations are in doubt.
        """
        if not declared.defines_types:
            return []
        no_functions = {
            n for text in self._users.values() for n in _NO_FUNCTIONS_NAME.findall(text)
        }
        toolkits, converts = (
            functools.cache(self._toolkits_calls),
            self._own_types_convert(declared),
        )

        def may_be_unseen(name: str, home: Home, mentions: list[_Mention]) -> bool:
            declarations = [each for each in mentions if each.is_declaration]
            here = [each for each in declarations if each.namespace in (home, None)]
            if not here:
                # A header's own `__hadd` hides the toolkit's global one.
                is_called = len(mentions) > len(declarations) or len(declarations) > 1
                return bool(declarations) and not home and is_called and name in toolkits()
            if not converts and all(map(self._takes_only_built_ins, here)):
                return False
            outside = (words for each, words in declared.words.items() if each[: len(home)] != home)
            return (
                name.startswith("operator")
                or len(declarations) > 1
                or not mentions[0].is_declaration
                or any((each.namespace or ())[: len(home)] != home for each in mentions)
                or any(name in words for words in outside)
                or name in toolkits()
            )

        return [
            (home, name)
            for name, mentions in self._by_name(split).items()
            for home in sorted({(), *declared.homes})
            if name not in declared.names
            and name not in no_functions
            and may_be_unseen(name, home, mentions)
        ]

    def _toolkits_calls(self) -> set[str]:
        texts = [text for name, text in self.texts.items() if name not in self._users]
        return {name for text in texts for name in _CALL.findall(text)}

    def check_no_names_shown(self) -> None:
        """In a template, these spell out its arguments with their namespaces.

        The code shows what becomes of a text that goes to an assert or to printf.
        """
        for file, text in {**self._users, "": self._macros_above}.items():
            code = masked(text) if _SHOWS_NAMES.search(text) else ""
            for found in _SHOWS_NAMES.finditer(code):
                is_argument = code[found.end() :].lstrip()[:1] in ",)"
                start = max(found.start() - _PARAMETERS_LENGTH, 0)
                if not (is_argument and _HARMLESS_CALL.search(code, start, found.start())):
                    raise Declined(f"{found[0]} could show a variant's namespace", file)

    def _takes_only_built_ins(self, function: _Mention) -> bool:
        file, offset = function.file, function.offset
        parameters = (
            self.texts[file][offset : offset + _PARAMETERS_LENGTH]
            .partition("(")[2]
            .partition(")")[0]
        )
        return offset >= 0 and all(map(_BUILT_IN_PARAMETER.fullmatch, parameters.split(",")))

    def _mentions(self, split: Split) -> Iterator[_Mention]:
        """Those in the user's shared headers, in the order in which they are read."""
        seen: set[str] = set()
        spans = [span for name in split.shared for span in self._files.closure(name, seen)]
        # A header that only a macro names comes last, where it is most likely to be late.
        walked = {name for name, _, _ in spans}
        unwalked = (
            n for n in self.texts if n not in walked and not self._files.belongs_to_toolkit(n)
        )
        spans += [(name, 0, len(self.texts[name])) for name in unwalked]
        codes: dict[str, str] = {}
        # For each file: its open braces, and those at each open #if.
        states: dict[str, tuple[_Braces, list[_Braces]]] = {}
        for file, start, end in spans:
            if file not in self.texts:
                continue
            if file not in codes:
                codes[file], states[file] = masked(self.texts[file]), ([], [])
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
                        calls = re.findall(r"(\w+)\s*\(", event[0])[1:]
                        yield from (_Mention(each, (), False, file, 0) for each in calls)
                elif event["used"] or (name and not _NO_FUNCTION.fullmatch(name)):
                    namespace = tuple(part for each in braces for part in each or ())
                    yield from _mentions_at(event, namespace, file, is_outer=None not in braces)
                elif event[0] == "}":
                    del braces[-1:]
                elif not name:
                    if _opened_by(event) == ("",):
                        self._anonymous[tuple(p for each in braces for p in each or ())] = file
                    braces.append(_opened_by(event))
        self._unbalanced = {file for file, (braces, _) in states.items() if braces}


def _mentions_at(
    event: re.Match[str], namespace: Home, file: str, *, is_outer: bool
) -> Iterator[_Mention]:
    if event["used"]:
        # Wherever it stands, it hides what is further out.
        yield from (
            _Mention(each, (*namespace, ""), True, file, -1) for each in WORD.findall(event[0])[1:]
        )
        return
    name = "".join(event["call"].split())
    yield _Mention(name, namespace, is_outer, file, event.start())
    if is_outer and name.isupper():
        # A macro, which may declare any of its arguments.
        arguments = event.string[event.end() : event.string.find(")", event.end())]
        words = (each for each in WORD.findall(arguments) if not _NO_FUNCTION.fullmatch(each))
        yield from (_Mention(each, namespace, True, file, -1) for each in words)


def _opened_by(event: re.Match[str]) -> Home | None:
    # The names in `extern "C" {` and in an inline namespace belong to the namespace around it.
    if event["linkage"] or event["inline"]:
        return ()
    return tuple(WORD.findall(event["path"]) or [""]) if event["namespace"] else None
