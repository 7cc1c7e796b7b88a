"""Read C++ without a compiler, well enough for a warning."""

import re
from typing import Literal

# Whether NVRTC sees a line: always, under some condition, only nvcc does, or no compiler does.
Reach = Literal["always", "nvcc", "sometimes", "never"]

_NOT_CODE = rb"""//(?:[^\n\\]+|\\.)*|/\*.*?\*/|"(?:(?<=R")([^\s(]*)\(.*?\)\1"|(?:[^"\\\n]|\\.)*")"""
_CHARACTER = rb"'(?:[^'\\\n]|\\.)'"
_DIRECTIVE = rb"(?m)^[ \t]*#[ \t]*(\w*)((?:[^\n\\]+|\\[\s\S])*)"
# For a condition without its spaces and brackets: the reach of its branch, and of the other.
_BRANCHES: dict[bytes, tuple[Reach, Reach]] = {
    b"if0": ("never", "always"),
    b"if1": ("always", "never"),
    b"ifndef__CUDACC_RTC__": ("nvcc", "always"),
    b"if!defined__CUDACC_RTC__": ("nvcc", "always"),
    b"ifdef__CUDACC_RTC__": ("always", "nvcc"),
    b"ifdefined__CUDACC_RTC__": ("always", "nvcc"),
}
_NARROWEST_FIRST: tuple[Reach, ...] = ("never", "nvcc", "sometimes", "always")


def _line_ends(found: re.Match[bytes]) -> bytes:
    return b" " + b"\\\n" * found[0].count(b"\n")


def code_of(text: bytes) -> bytes:
    """The text without its comments and literals, on the same lines."""
    return re.sub(_NOT_CODE + b"|" + _CHARACTER, _line_ends, text, flags=re.DOTALL)


def without_directives(code: bytes) -> bytes:
    return re.sub(_DIRECTIVE, _line_ends, code).replace(b"\\\n", b"\n")


def line_at(code: bytes, position: int) -> int:
    return code.count(b"\n", 0, position) + 1


def reaches(code: bytes) -> list[Reach]:
    """The reach of each line, by its number."""
    found: list[Reach] = []
    open_blocks: list[tuple[Reach, Reach]] = []
    line, position = 1, 0

    def fill(through: int) -> None:
        present = {"always", *(each for each, _ in open_blocks)}
        now = next(each for each in _NARROWEST_FIRST if each in present)
        found.extend([now] * (through + 1 - len(found)))

    for directive in re.finditer(_DIRECTIVE, code):
        line, position = line + code.count(b"\n", position, directive.start()), directive.start()
        fill(line)
        word = directive[1]
        if word.startswith(b"if"):
            condition = re.sub(rb"[\s()\\]", b"", word + directive[2])
            open_blocks.append(_BRANCHES.get(condition, ("sometimes", "sometimes")))
        elif word == b"endif" and open_blocks:
            open_blocks.pop()
        elif word.startswith(b"el") and open_blocks:
            other = open_blocks.pop()[1]
            other = "sometimes" if word != b"else" and other == "always" else other
            open_blocks.append((other, other))
    fill(line_at(code, len(code)))
    return found
