"""Split a line into commands and words as a shell would, but fill nothing in.

`shlex` would cut `$(flags --all)` in two, and could not tell `';'` from `;`.
"""

import os
import re

_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*\))*\) | \$\{[^}]*\} | \$\w+ | `[^`]*`"
_PART = re.compile(
    rf"""  \\(?P<escaped>.)
         | '(?P<literal>[^']*)'
         | "(?P<quoted>(?:\\.|[^"\\])*)"
         | {_SUBSTITUTION}
         | [^\s'"\\;] | ;(?=\S)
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


def split(text: str) -> list[list[str]]:
    """The words of each command, without its redirections. Raises ValueError."""
    commands: list[list[str]] = [[]]
    at, is_redirected = 0, False
    while at < len(text):
        if not (token := _TOKEN.match(text, at)):
            raise ValueError("no escaped character" if text[at] == "\\" else "no closing quotation")
        at = token.end()
        if token["separator"]:
            commands.append([])
        elif token["redirection"] or (is_redirected and not token["space"]):
            is_redirected = bool(token["redirection"])
        elif not token["space"]:
            word = "".join(map(_text, _PART.finditer(token[0])))
            commands[-1].append(os.path.expanduser(word) if token[0][0] == "~" else word)
    return commands


def would_fill_in(word: str) -> bool:
    """Whether it holds a variable, or a command whose output is meant."""
    return bool(re.search(_SUBSTITUTION, word, re.VERBOSE))


def _text(part: re.Match[str]) -> str:
    if part["quoted"] is not None:
        return re.sub(r'\\(?:([$`"\\])|\n)', r"\1", part["quoted"])
    if part["escaped"]:
        return part["escaped"].strip("\n")
    return part[0] if part["literal"] is None else part["literal"]
