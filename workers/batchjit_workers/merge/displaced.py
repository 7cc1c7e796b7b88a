"""Check the text that merging takes from its place, as it is written and through any macro."""

import functools
import os
import re
from collections.abc import Callable

from batchjit_workers.merge.declined import Declined
from batchjit_workers.merge.macros import Macros
from batchjit_workers.merge.program import Program
from batchjit_workers.merge.split import TOO_LATE, Split

# These add overloads for built-in types, which earlier code of the variant's must not see.
_OVERLOADING = re.compile(r'(?:cmath|math\.h|cstdlib|stdlib\.h|complex)[>"]')
_OVERLOADED = re.compile(
    r"l*abs|l*div|f?m(?:ax|in)|pow|fm(?:od|a)|atan2|hypot|copysign|fdim|rem\w+|next\w+"
    r"|ldexp|scalb\w+|is[a-z]+|signbit|fpclassify"
)
_LOOKS_BESIDE = re.compile(r"__has_include\s*\(\s*[^<\s]")
# In a condition, a string can only be a header's name.
_STRING_ARGUMENT = re.compile(r'\(\s*"')


def check(merged: Program, source: str) -> None:
    # Reading every header's macros is slow, and seldom needed.
    macros = functools.cache(lambda: merged.macros(with_own=True))
    _check_math_headers(merged.split, macros)
    _check_copied_headers(merged.split, source, macros)


def _check_math_headers(split: Split, macros: Callable[[], Macros]) -> None:
    """One that is moved up must pass no code that could call its functions."""
    for moved in split.moved:
        passed = (own.piece for own in split.own[: moved.passed] if own.piece.is_code)
        if _OVERLOADING.search(moved.text) and (words := {w for p in passed for w in p.words()}):
            words |= macros().reached_from(words)
            if any(map(_OVERLOADED.fullmatch, words)):
                raise Declined(TOO_LATE, moved.file, moved.line)


def _check_copied_headers(split: Split, source: str, macros: Callable[[], Macros]) -> None:
    """In the copy of one from another folder, `__has_include` would look beside the source."""
    for file, piece, _ in split.own:
        if os.path.dirname(file) == os.path.dirname(source):
            continue
        through_a_macro = piece.word in ("if", "elif") and (
            _STRING_ARGUMENT.search(piece.text)
            or "__has_include" in macros().reached_from(piece.words())
        )
        if through_a_macro or _LOOKS_BESIDE.search(piece.code):
            reason = "__has_include looks beside this header; write __has_include(<name>)"
            raise Declined(reason, file, piece.line)
