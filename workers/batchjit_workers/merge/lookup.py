"""Check the shared headers' text for ways in which they could notice that variants are merged.

The subtle way is argument-dependent lookup (ADL). A template finds a function that is declared
after it, if that function is in the namespace of an argument's type:

    template <class T> void run(T t) { step(t); }    // in a header
    struct Mine {};  void step(Mine);                // in the source

That still works when merged, as `Mine` and `step` move together. It does not if only one of the two
is the source's: `could_call` looks for such a function, and `check_own_types` for such a type.
Both only read text, so they err on the side of finding too much.
"""

import re
from collections.abc import Iterable, Iterator

from batchjit_workers.cpp.text import line_at, masked
from batchjit_workers.merge.declarations import Declarations, Name
from batchjit_workers.merge.declined import Declined
from batchjit_workers.merge.files import Files
from batchjit_workers.merge.split import Split, mentioned

# The language calls these without naming them.
_IMPLICIT = ("begin", "end", "get")
# With `defined` in a macro, a test could be of any name that pasting makes.
_COMPUTED_TEST = re.compile(r"#\s*define\b.*\bdefined\b|\bdefined\s*[,)]")
_EVENT = re.compile(
    r"""
      ^[ \t]*\#[ \t]*(?P<directive>\w*).*
    | (?P<namespace> \b(?P<inline>inline\s+)? namespace\b [^;{]*\{ )
    | (?P<linkage> \bextern\s*"[ ]*"\s*\{ )
    | [{}]
    # A call or a declaration: an unqualified name, any template arguments, and then arguments.
    | (?<![\w.>:]) (?P<call> operator\s*[^\s\w(]+ | \w+ ) (?= \s*(?:<[^;{}()]*>\s*)? \((?!\s*\)) )
    """,
    re.MULTILINE | re.VERBOSE,
)
# How far to read on for a function's parameters, and back for its `template`.
_PARAMETERS_LENGTH, _HEAD_LENGTH = 2000, 400
_BUILT_IN_PARAMETER = re.compile(
    r"\s*(?:(?:const|volatile|unsigned|signed|u?int\d+_t|size_t|__half2?|__nv_bfloat162?"
    r"|u?(?:char|short|int|long|longlong|float|double)[1-4]?)\b\s*)+[\s*&]*(?:__restrict__\s*)?\w*\s*"
)
_NO_FUNCTION = re.compile(
    r"__\w+|if|for|while|switch|return|sizeof|alignof|alignas|decltype|noexcept|static_assert"
    r"|requires|[A-Z][A-Z\d_]+"
)


class Shared:
    """The headers that were read above the first variant."""

    def __init__(self, names: Iterable[str], files: Files, head: str) -> None:
        self._files = files
        self._texts = {name: files.text(name) or "" for name in names}
        self._users = {
            n: text for n, text in self._texts.items() if not files.belongs_to_toolkit(n)
        }
        defines = (f"#define {each}\n" for each in files.given.defines)
        self._macros_above = "".join(defines) + head

    def check_no_counter(self) -> None:
        for file, text in self._users.items():
            if mentioned(["__COUNTER__"], text):
                raise Declined(
                    "__COUNTER__ would count on through the variants", file, locate_by="__COUNTER__"
                )

    def check_blind_to(self, macros: set[str], built_in: str) -> None:
        """These macros are not defined above the first variant as they are for some of them."""
        if not macros:
            return
        for file, text in {**self._texts, "the compiler's own header": built_in}.items():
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
                word in _IMPLICIT or word in declared.late or self._calls(word, self._texts)
            ):
                # No tripwire takes every list of template arguments.
                if self._calls(word, self._texts, r"\s*<[^;{}]*>\s*\("):
                    reason = f"a header's template could call `{word}`; rename the function"
                    raise Declined(reason, name.file, name.line)
                found.append(name)
        return found

    def _calls(self, name: str, files: Iterable[str], after: str = "") -> bool:
        # The name comes first in the pattern, which makes the search many times faster.
        alone = rf"{re.escape(name)}(?<![\w.>:]{re.escape(name)})\b"
        # A macro of the user's might put the brackets after it.
        users, toolkits = alone + after, alone + (after or r"\s*[(<]")
        return any(
            re.search(users if file in self._users else toolkits, self._texts[file])
            for file in files
        )

    def check_own_types(self, declared: Declarations, split: Split) -> None:
        """Alone, a variant's type is global, and leads a header's template to global functions.

        That matters only for one which the template could not see anyway: one that is declared
        after the name was called, or was declared in a namespace.
        """
        if not declared.defines_types:
            return
        toolkits = [name for name in self._texts if self._files.belongs_to_toolkit(name)]
        # The names that were called, or declared in a namespace, so far.
        met: set[str] = set()
        for name, is_global, file, offset in self._events(split):
            if not is_global:
                met.add(name)
                continue
            # Then no type of the variant's can be its argument.
            if not declared.converts and self._takes_only_built_ins(file, offset):
                continue
            is_named = name not in declared.names and not name.startswith("operator")
            may_be_called_above = name in met or (is_named and self._calls(name, toolkits))
            if may_be_called_above or self._is_generic_operator(name, file, offset):
                raise Declined(
                    f"a header's template could reach the global `{name}` through a type that the"
                    " source defines; put the function in a namespace, or the type in a header",
                    file,
                    line_at(self._texts[file], offset),
                )
        self._check_no_type_names()

    def _check_no_type_names(self) -> None:
        """In a template, `__PRETTY_FUNCTION__` spells out its arguments with their namespaces."""
        for file, text in self._users.items():
            for line in masked(text).split("\n") if "__PRETTY_FUNCTION__" in text else ():
                if "__PRETTY_FUNCTION__" in line and not re.search("assert|printf", line):
                    raise Declined("__PRETTY_FUNCTION__ could show a variant's namespace", file)

    def _takes_only_built_ins(self, file: str, offset: int) -> bool:
        parameters = (
            self._texts[file][offset : offset + _PARAMETERS_LENGTH]
            .partition("(")[2]
            .partition(")")[0]
        )
        return all(map(_BUILT_IN_PARAMETER.fullmatch, parameters.split(",")))

    def _is_generic_operator(self, name: str, file: str, offset: int) -> bool:
        before = self._texts[file][max(offset - _HEAD_LENGTH, 0) : offset]
        return name.startswith("operator") and "template" in re.split("[;}]", before)[-1]

    def _events(self, split: Split) -> Iterator[tuple[str, bool, str, int]]:
        """Each name before a bracket in the user's shared headers, and whether it is global."""
        seen: set[str] = set()
        spans = [span for name in split.shared for span in self._files.closure(name, seen)]
        # A header that only a macro names comes last, where it is most likely to be late.
        walked = {name for name, _, _ in spans}
        unwalked = (
            n for n in self._texts if n not in walked and not self._files.belongs_to_toolkit(n)
        )
        spans += [(name, 0, len(self._texts[name])) for name in unwalked]
        codes: dict[str, str] = {}
        # For each file: whether each open brace hides its names, and those at each open #if.
        states: dict[str, tuple[list[bool], list[list[bool]]]] = {}
        for file, start, end in spans:
            if file not in self._texts:
                continue
            if file not in codes:
                codes[file], states[file] = masked(self._texts[file]), ([], [])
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
                        yield from ((each, False, file, 0) for each in calls)
                elif name:
                    if not _NO_FUNCTION.fullmatch(name):
                        yield name.replace(" ", ""), not any(braces), file, event.start()
                elif event[0] == "}":
                    del braces[-1:]
                else:
                    # The names in `extern "C" {` and in an inline namespace are still global.
                    braces.append(not (event["linkage"] or event["inline"]))
