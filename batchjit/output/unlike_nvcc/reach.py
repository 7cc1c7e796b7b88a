"""Say which compilers see a place in a text, going by the conditions around it."""

import bisect
import re
from typing import Literal

from batchjit_workers.cpp.text import DIRECTIVE

# Whether NVRTC sees a line: always, under some condition, only nvcc does, or no compiler does.
Reach = Literal["always", "nvcc", "sometimes", "never"]

# For a condition without its spaces and brackets: the reach of its branch, and of the other.
_BRANCHES: dict[str, tuple[Reach, Reach]] = {
    "if0": ("never", "always"),
    "if1": ("always", "never"),
    "ifndef__CUDACC_RTC__": ("nvcc", "always"),
    "if!defined__CUDACC_RTC__": ("nvcc", "always"),
    "ifdef__CUDACC_RTC__": ("always", "nvcc"),
    "ifdefined__CUDACC_RTC__": ("always", "nvcc"),
}
_NARROWEST_FIRST: tuple[Reach, ...] = ("never", "nvcc", "sometimes", "always")


class Reaches:
    def __init__(self, code: str) -> None:
        """`code` is masked text."""
        # Each reach holds from its offset on.
        self._offsets: list[int] = [0]
        self._reaches: list[Reach] = ["always"]
        open_blocks: list[tuple[Reach, Reach]] = []
        for directive in DIRECTIVE.finditer(code):
            word = directive["word"]
            if word.startswith("if"):
                condition = re.sub(r"[\s()]", "", word + directive["rest"])
                open_blocks.append(_BRANCHES.get(condition, ("sometimes", "sometimes")))
            elif word == "endif" and open_blocks:
                open_blocks.pop()
            elif word.startswith("el") and open_blocks:
                other = open_blocks.pop()[1]
                other = "sometimes" if word != "else" and other == "always" else other
                open_blocks.append((other, other))
            present = {"always", *(each for each, _ in open_blocks)}
            self._offsets.append(directive.end())
            self._reaches.append(next(each for each in _NARROWEST_FIRST if each in present))

    def at(self, offset: int) -> Reach:
        return self._reaches[bisect.bisect_right(self._offsets, offset) - 1]
