"""Find the headers' functions that a call might reach only through one of the variant's types.

Alone, such a type is in its home, so argument-dependent lookup finds the headers' functions there:

    template <class T> int run(T t) { return step(t); }    // in a header
    template <class T> int step(T);                        // later in that header
    struct Mine {};  int x = run(Mine());                  // in the source

The text is searched generously. A second compile then shows whether any find matters.
"""

import functools
import re

from batchjit_workers.cpp.text import WORD, unqualified
from batchjit_workers.merge.declarations import Declarations
from batchjit_workers.merge.declined import Declined
from batchjit_workers.merge.files import Files
from batchjit_workers.merge.homes import Home
from batchjit_workers.merge.lookup import Shared
from batchjit_workers.merge.mentions import Mention, Mentions
from batchjit_workers.merge.split import Split

# How far to read on for a function's parameters.
_PARAMETERS_LENGTH = 2000
_BUILT_IN_PARAMETER = re.compile(
    r"\s*(?:(?:const|volatile|unsigned|signed|u?int\d+_t|size_t|__half2?|__nv_bfloat162?"
    r"|u?(?:char|short|int|long|longlong|float|double)[1-4]?)\b\s*)+[\s*&]*(?:__restrict__\s*)?\w*\s*"
)
_CALL = re.compile(rf"{unqualified()}(\w+)\s*\(")
# A name in lower case may be a macro under one #if, and a function under another.
_MACRO = re.compile(r"#\s*define\s+([A-Z_][A-Z\d_]*)\b")
_CONVERSION = re.compile(r"operator\s+(?!new\b|delete\b)[A-Za-z_:]")
_ANONYMOUS = re.compile(r"namespace\s*\{")


class OwnTypes:
    def __init__(self, declared: Declarations, shared: Shared, files: Files, split: Split) -> None:
        self._declared, self._shared, self._files, self._split = declared, shared, files, split
        # A header's `Strong<Mine>` may convert too, and has the namespace of `Mine`.
        self._converts = declared.converts or (
            declared.defines_types and any(map(_CONVERSION.search, shared.users.values()))
        )

    @functools.cached_property
    def _mentions(self) -> Mentions:
        return Mentions(self._shared.texts, self._files, self._split.shared)

    @functools.cached_property
    def _toolkits_calls(self) -> set[str]:
        texts = (t for name, t in self._shared.texts.items() if name not in self._shared.users)
        return {name for text in texts for name in _CALL.findall(text)}

    def check_anonymous_namespaces(self) -> None:
        """Alone, a header's anonymous namespace and the source's are one and the same."""
        own = self._declared.anonymous
        if own and any(map(_ANONYMOUS.search, self._shared.users.values())):
            for home in own & self._mentions.anonymous.keys():
                reason = "this header and the source both have an anonymous namespace; name one"
                raise Declined(reason, self._mentions.anonymous[home])

    def hiders(self) -> list[str]:
        """The headers' functions that would hide a built-in one of that name, such as `max`.

        Alone, a type that converts to a number leads to the built-in one again.
        """
        if not self._converts:
            return []
        in_namespaces = (
            name
            for name, mentions in self._mentions.by_name.items()
            if any(each.is_declaration and each.namespace for each in mentions)
            and self._is_used(name, mentions)
            and WORD.fullmatch(name)
        )
        return sorted({*in_namespaces, *self._declared.used_locally} - self._declared.names.keys())

    def _is_used(self, name: str, mentions: list[Mention]) -> bool:
        return len(mentions) > 1 or any(name in each for each in self._declared.words.values())

    def reachable(self) -> list[tuple[Home, str]]:
        """The functions in the variant's homes that some call might not see anyway."""
        if not self._declared.defines_types:
            return []
        texts = self._shared.users.values()
        macros = {name for text in texts for name in _MACRO.findall(text)}
        return [
            (home, name)
            for name, mentions in self._mentions.by_name.items()
            for home in sorted({(), *self._declared.homes})
            if name not in self._declared.names
            and name not in macros
            and self._may_be_unseen(name, home, mentions)
        ]

    def _may_be_unseen(self, name: str, home: Home, mentions: list[Mention]) -> bool:
        def is_outside(namespace: Home | None) -> bool:
            return (namespace or ())[: len(home)] != home

        declarations = [each for each in mentions if each.is_declaration]
        here = [each for each in declarations if each.namespace in (home, None)]
        if not here:
            # A header's `lib::__hadd` hides the toolkit's global one.
            may_hide = bool(declarations) and self._is_used(name, mentions)
            return may_hide and not home and name in self._toolkits_calls
        if not self._converts and all(map(self._takes_only_built_ins, here)):
            return False
        is_late = not mentions[0].is_declaration
        # A macro may open a namespace, so of any two, one may hide the other.
        may_be_hidden = len(declarations) > 1 or name.startswith("operator")
        is_called_outside = any(is_outside(each.namespace) for each in mentions) or any(
            name in words for each, words in self._declared.words.items() if is_outside(each)
        )
        return is_late or may_be_hidden or is_called_outside or name in self._toolkits_calls

    def _takes_only_built_ins(self, function: Mention) -> bool:
        file, offset = function.file, function.offset
        parameters = (
            self._shared.texts[file][offset : offset + _PARAMETERS_LENGTH]
            .partition("(")[2]
            .partition(")")[0]
        )
        return offset >= 0 and all(map(_BUILT_IN_PARAMETER.fullmatch, parameters.split(",")))
