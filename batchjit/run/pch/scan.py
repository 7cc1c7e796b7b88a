"""Find the directives at the top of a source, which a PCH could hold.

Only the plainest spelling of each is understood. The scan ends at anything else, which then stays
below the stop point, where the compiler reads it as in a plain compile.
"""

import functools
import os
import re
from typing import NamedTuple

from batchjit.text import KIB
from batchjit_workers.cpp.includes import includes

_MAX_BYTES = 256 * KIB
# Line ends, trigraphs and splices that could move where a line or a comment ends.
_ODD = re.compile(rb"[\r\f\v\x1a]|\?\?[=/'()!<>-]|\\[ \t]+\n|[*/]\\\n")
_LINE_COMMENT = rb"//[^\n]*+(?<!\\)"
_BLOCK_COMMENT = rb"/\*(?:[^*]++|\*(?!/))*+\*/"
_BLANK = re.compile(rb"(?:[ \t\n]++|%b|%b)*+" % (_LINE_COMMENT, _BLOCK_COMMENT))
_INCLUDE = re.compile(
    rb"""\#[ \t]*include[ \t]*(?P<name> <%b> | "%b" ) (?:[ \t]++|%b)*+ (?:%b)? \n"""
    % (*[rb"(?:[-\w.+ \x80-\xff]|/(?!/))++"] * 2, _BLOCK_COMMENT, _LINE_COMMENT),
    re.VERBOSE,
)
_OTHER = re.compile(
    rb"""\#[ \t]*(?P<word> define | undef | if | ifdef | ifndef | elif | else | endif | error
                         | pragma[ \t]+(?:once|nv_diag_suppress) ) (?=[ \t\n(!])
    (?P<rest> (?: [^"'\\/\n]++ | /(?![/*]) | \\\n | %b | %b
                | (?<![\w\n])"(?:[^"\\\n]++|\\[^\n])*+" )*+ ) \n"""
    % (_BLOCK_COMMENT, _LINE_COMMENT),
    re.VERBOSE,
)
_NO_MACRO = re.compile(rb"(?:defined[ \t]*\(\w+\)|defined[ \t]+\w+|[ \t!&|()01])*+")


class Step(NamedTuple):
    """One directive, or one whole conditional block of them."""

    # Without the comments and blank lines around its directives.
    text: bytes
    end: int
    includes: bool
    # What it includes in quotes, which is looked for beside the source first.
    quoted: tuple[str, ...]
    # Whether it could mean something else in another source. A macro in a condition could lead
    # to `__LINE__`, or ask for a file beside the source.
    private: bool


def _minds_its_own_pch(source: bytes) -> bool:
    return b"nv_hdrstop" in source or b"nv_no_pch" in source


def line_in_the_way(source: bytes) -> int | None:
    """The line at which the steps end, if there is an include below it."""
    end = max((step.end for step in steps(source)), default=0)
    if _minds_its_own_pch(source) or not includes(source[end:]):
        return None
    blank = _BLANK.match(source, end)
    return source.count(b"\n", 0, blank.end() if blank else end) + 1


@functools.lru_cache(maxsize=256)
def steps(source: bytes) -> tuple[Step, ...]:
    if _minds_its_own_pch(source):
        return ()
    odd = _ODD.search(source, 0, _MAX_BYTES)
    source = source[: odd.start() if odd else _MAX_BYTES]
    found: list[Step] = []
    lines: list[bytes] = []
    names: list[bytes] = []
    depth = position = 0
    private = False
    while blank := _BLANK.match(source, position):
        if line := _INCLUDE.match(source, blank.end()):
            names.append(line["name"])
            lines.append(b"#include " + line["name"])
        elif line := _OTHER.match(source, blank.end()):
            word = line["word"]
            if not depth and word in (b"elif", b"else", b"endif", b"error"):
                break
            depth += word.startswith(b"if") - (word == b"endif")
            private |= word in (b"if", b"elif") and not _NO_MACRO.fullmatch(line["rest"])
            private |= word.endswith(b"once")
            lines.append(line[0])
        else:
            break
        position = line.end()
        if not depth:
            quoted = tuple(os.fsdecode(name[1:-1]) for name in names if name.startswith(b'"'))
            found.append(Step(b"\n".join(lines), position, bool(names), quoted, private))
            lines, names, private = [], [], False
    return tuple(found)
