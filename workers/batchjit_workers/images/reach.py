"""All that a kernel or a variable leads to, without the names and places that merging changes."""

from typing import NamedTuple


class Reach(NamedTuple):
    """Each symbol stands as its number in the order in which it was met."""

    code: list[object]
    data: list[object]


class Numbering:
    def __init__(self, first: str) -> None:
        # It grows while it is walked.
        self.met = [first]
        self._numbers = {first: 0}

    def __call__(self, name: str) -> int:
        if name not in self._numbers:
            self._numbers[name] = len(self.met)
            self.met.append(name)
        return self._numbers[name]
