"""Let the own text add to a shared header's namespace, which is then a *home* of the variant's.

Inside the variant's namespace, `namespace lib {` would hide the header's. So the text leaves that
namespace there, and goes on in one of the same name inside `lib`:

    namespace lib {                     } namespace lib::batchjit_v0_ {
      int f() { return helper(); }        int f() { return helper(); }
    }                                   } namespace batchjit_v0_ {
    int g() { return lib::f(); }        int g() { return lib::batchjit_v0_::f(); }

A using-directive in each home shows it the variant's outer names, at just the level where they are
found alone. All this is guessed from the text. `declarations.py` reads what came of it, and a
`lib::f` that was missed cannot compile, since a probe shows that the header's `lib` has no `f`.
"""

import re
from collections.abc import Callable, Iterable

from batchjit_workers.cpp.text import WORD, Piece, masked
from batchjit_workers.merge.split import Own

Home = tuple[str, ...]

# A macro for the name of the variant's namespace.
HERE = "batchjit_here"
_BRACE = re.compile(r"(?<!inline )\bnamespace\s+(?P<path>\w+(?:\s*::\s*\w+)*)\s*\{|[{}]")


def spelled(home: Home, name: str = HERE) -> str:
    return "::".join((*home, name))


def opens(name: str, headers: Iterable[str]) -> bool:
    """Whether one of these texts seems to have a namespace of that name."""
    opener = re.compile(rf"namespace(?<!inline namespace)\s+(?:\w+\s*::\s*)*{name}\s*(?:::|\{{)")
    return any(map(opener.search, headers))


class Homes:
    def __init__(self, own: list[Own], is_shared: Callable[[str], bool]) -> None:
        self.paths: set[Home] = set()
        self._is_shared = is_shared
        # For each open brace: the home that it opened, if any. Also as that was at each open #if.
        self._braces: list[Home | None] = []
        self._saved: list[list[Home | None]] = []
        self.own = [each._replace(piece=self._entering(each.piece)) for each in own]

    def preamble(self) -> str:
        """Stands before each variant."""
        directives = (
            f"namespace {spelled(each)} {{ using namespace ::{spelled(each[:-1])}; }}\n"
            for each in sorted(self.paths)
        )
        return f"namespace {HERE} {{}}\n{''.join(directives)}"

    def qualified(self, text: str, names: Iterable[str]) -> str:
        """With the variant's namespace wherever a home's name should reach one of these names."""
        if not self.paths:
            return text
        homes = "|".join(sorted({each[-1] for each in self.paths}))
        owns = "|".join(map(re.escape, sorted(names))) or "(?!)"
        pattern = rf"\b(?:{homes})\s*::\s*(?=(?:{owns})\b)"
        pattern += rf"|\busing\s+namespace\s+(?P<used>(?:\w*\s*::\s*)*(?:{homes}))\s*;"
        for found in reversed(list(re.finditer(pattern, masked(text)))):
            used = "".join((found["used"] or "").split())
            more = f" using namespace {used}::{HERE};" if used else f"{HERE}::"
            text = text[: found.end()] + more + text[found.end() :]
        return text

    def _entering(self, piece: Piece) -> Piece:
        if piece.word.startswith("if"):
            self._saved.append(self._braces.copy())
        elif piece.word.startswith("el") and self._saved:
            self._braces = self._saved[-1].copy()
        elif piece.word == "endif":
            del self._saved[-1:]
        if not piece.is_code:
            return piece
        parts, end = [], 0
        for brace in _BRACE.finditer(piece.code):
            if replacement := self._at(brace):
                lines = "\n" * piece.text.count("\n", *brace.span())
                parts += [piece.text[end : brace.start()], replacement, lines]
                end = brace.end()
        text = "".join(parts) + piece.text[end:]
        return piece._replace(text=text, code=masked(text)) if parts else piece

    def _at(self, brace: re.Match[str]) -> str | None:
        """What must stand in its place, if it enters or leaves a home."""
        braces = self._braces
        if brace[0] == "}":
            left = braces.pop() if braces else None
            return f"}} namespace {spelled(self._home() or ())} {{" if left else None
        outer, path = self._home(), WORD.findall(brace["path"] or "")
        if outer is None or not path or not self._is_shared(path[0]):
            braces.append(None)
            return None
        # One brace can only be one namespace's, so all of `a::b` becomes a home.
        braces.append(home := (*outer, *path))
        self.paths.update(home[: length + 1] for length in range(len(home)))
        return f"}} namespace {spelled(home)} {{"

    def _home(self) -> Home | None:
        """None inside any other brace."""
        return self._braces[-1] if self._braces else ()
