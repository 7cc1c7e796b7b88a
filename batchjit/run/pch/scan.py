"""Find the directives at the top of a source, which a PCH could hold."""

import functools
import re
from typing import NamedTuple

from batchjit import headers

_TOKEN = re.compile(
    rb"""\s+ | //(?:[^\n\\]|\\.)* | /\*.*?\*/
    | (?P<directive>\#(?:"[^"\n]*" | /\*.*?\*/ | //(?:[^\n\\]|\\.)* | \\. | [^\n])*(?:\n|\Z))""",
    re.VERBOSE | re.DOTALL,
)
_WORD = re.compile(rb"#[ \t]*(\w*)")
_PLAIN_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*(?:<[^>\n]+>|"[^"\n]+")')
_HARMLESS_PRAGMA = re.compile(rb"#[ \t]*pragma[ \t]+(?:once|nv_diag_suppress)\b")
_MACRO_TEST = re.compile(rb"#[ \t]*(?:el)?if\b")
_COMMENT_AT_END = re.compile(rb"\s*(?://[^\n]*)?\s*\Z")
# Text whose meaning depends on the file that it stands in, or that is not worth understanding.
_LOCAL = re.compile(rb'__(?:LINE|FILE|BASE_FILE|DATE|TIME)|__has_include\s*\(\s*[^<\s]|R"|\?\?')


class Step(NamedTuple):
    """One directive, or one whole conditional block of them."""

    text: bytes
    end: int
    includes: bool
    # What it includes in quotes, which is looked for beside the source first.
    quoted: tuple[str, ...]
    # Whether it has a condition, in which a macro could ask for a file beside the source.
    may_probe: bool


@functools.lru_cache(maxsize=256)
def steps(source: bytes) -> tuple[Step, ...]:
    if b"nv_hdrstop" in source or b"nv_no_pch" in source:
        return ()
    found: list[Step] = []
    lines: list[bytes] = []
    depth = position = 0
    while token := _TOKEN.match(source, position):
        position = token.end()
        line = token["directive"]
        if not line:
            continue
        word = _WORD.findall(line)[0]
        include = _PLAIN_INCLUDE.match(line)
        depth += word.startswith(b"if") - (word == b"endif")
        known = word.startswith((b"if", b"el")) or word in (b"endif", b"define", b"undef")
        known = (
            known
            or bool(include or _HARMLESS_PRAGMA.match(line))
            or (word == b"error" and depth > 0)
        )
        if not known or depth < 0 or _LOCAL.search(line):
            break
        bare = include and _COMMENT_AT_END.match(line, include.end())
        lines.append(include[0] if include and bare else line.removesuffix(b"\n"))
        if not depth:
            text = b"\n".join(lines)
            names = headers.includes(text)
            quoted = tuple(each.name for each in names if each.quoted)
            found.append(Step(text, position, bool(names), quoted, bool(_MACRO_TEST.search(text))))
            lines = []
    return tuple(found)
