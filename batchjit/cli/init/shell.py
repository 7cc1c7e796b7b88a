"""Split a command as a shell would, and see what only a shell could fill in.

`shlex` forgets what was quoted, and so cannot tell `'$X'` from `$X`, nor `';'` from `;`.
"""

import os
import re
from typing import NamedTuple

_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*\))*\) | \$\{[^}]*\} | \$\w+ | `[^`]*`"
_PART = re.compile(
    rf"""  \\(?P<escaped>.)
         | '(?P<literal>[^']*)'
         | "(?P<quoted>(?:\\.|[^"\\])*)"
         | (?P<substitution>{_SUBSTITUTION})
         | (?P<plain>[^\s'"\\;] | ;(?=\S))
    """,
    re.VERBOSE | re.DOTALL,
)
# Not every database quotes `-DT=pair<A,B>`, so an operator counts only where a word would start.
_TOKEN = re.compile(
    rf"""  (?P<space>(?:\s|\\\n)+)
         | (?P<redirection>\d?[<>]+&?)
         | (?P<separator>[;&|]+)
         | (?:{_PART.pattern})+
    """,
    re.VERBOSE | re.DOTALL,
)


class Line(NamedTuple):
    # The words of each command, without its redirections.
    commands: list[list[str]]
    # Such as `$FLAGS` and `$(pwd)`, which stand in the words as they were written.
    unexpanded: set[str]


def split(text: str) -> Line:
    """Raises ValueError if a quotation is left open."""
    line, at, is_redirected = Line([[]], set()), 0, False
    while at < len(text):
        if not (token := _TOKEN.match(text, at)):
            raise ValueError("no escaped character" if text[at] == "\\" else "no closing quotation")
        at = token.end()
        if token["separator"]:
            line.commands.append([])
        elif token["redirection"] or (is_redirected and not token["space"]):
            is_redirected = bool(token["redirection"])
        elif not token["space"]:
            parts = list(_PART.finditer(token[0]))
            word = "".join(map(_text, parts))
            line.commands[-1].append(os.path.expanduser(word) if token[0][0] == "~" else word)
            line.unexpanded.update(*map(_substitutions, parts))
    return line


def _text(part: re.Match[str]) -> str:
    if part["quoted"] is not None:
        return re.sub(r'\\(?:([$`"\\])|\n)', r"\1", part["quoted"])
    if part["escaped"]:
        return part["escaped"].strip("\n")
    return part[0] if part["literal"] is None else part["literal"]


def _substitutions(part: re.Match[str]) -> list[str]:
    in_quotes = re.sub(r"\\.", " ", part["quoted"] or "")
    return re.findall(_SUBSTITUTION, part["substitution"] or in_quotes, re.VERBOSE)
