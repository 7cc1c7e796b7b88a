"""Follow the user's macros to the words that they may expand to, under any #if."""

import re
from collections.abc import Iterable

from batchjit_workers.cpp.text import masked

# Masking whole headers takes too long. This finds each definition, and those in comments too.
_DEFINITION = re.compile(
    r"(?:\#|\*/)(?:[ \t]|\\\n)*+define\b(?=((?:[^\n\\/]++|\\.|/\*.*?\*/|/)*+))", re.DOTALL
)
_IDENTIFIER = re.compile(r"\b(?!\d|__VA_)\w+")


class Macros:
    def __init__(self, texts: Iterable[str], given: Iterable[str]) -> None:
        """`given` are definitions from outside the texts, such as `TILE=4 * N`."""
        lines = (line for text in texts for line in _DEFINITION.findall(text))
        self.definitions = [masked(line).partition("\n")[0] for line in lines]
        self.definitions += given
        self._words: dict[str, set[str]] = {}
        for name, *words in filter(None, map(_IDENTIFIER.findall, self.definitions)):
            self._words.setdefault(name, set()).update(words)

    def reached_from(self, words: Iterable[str]) -> set[str]:
        """What stands in the definitions of these, and in those of the macros there."""
        found: set[str] = set()
        waiting = list(words)
        while waiting:
            fresh = self._words.get(waiting.pop(), set()) - found
            found |= fresh
            waiting += fresh
        return found
