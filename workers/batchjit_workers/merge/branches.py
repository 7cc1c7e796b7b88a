"""Have the preprocessor show which variants take each #if, and choose those to spot-check."""

import re
from collections.abc import Iterator

from batchjit_workers.merge.split import Own

# With a number: defined once the variant has that piece of own text.
_TOOK = "batchjit_took_"
_REPORT = re.compile(rb'"batchjit: batchjit_v(\d+)_ took (\d+)"')


class Branches:
    def __init__(self, own: list[Own]) -> None:
        self._places = {
            number: f"{each.file}:{each.piece.line}"
            for number, each in enumerate(own)
            if each.conditional and each.piece.is_code
        }

    def mark(self, piece: int) -> str:
        """Stands before that piece. It is a directive, since the piece may start anywhere."""
        return f"#define {_TOOK}{piece}\n" if piece in self._places else ""

    def report(self, namespace: str) -> Iterator[str]:
        """Stands after each variant."""
        for piece in self._places:
            shown = f'static_assert(1, "batchjit: {namespace} took {piece}");'
            yield f"#ifdef {_TOOK}{piece}\n#undef {_TOOK}{piece}\n{shown}\n#endif\n"

    def covering(self, expanded: bytes, variants: int) -> dict[int, tuple[str, ...]]:
        """The last variant, and then few others that take all the branches which it does not."""
        taken: list[set[str]] = [set() for _ in range(variants)]
        for variant, piece in _REPORT.findall(expanded):
            taken[int(variant)].add(self._places[int(piece)])
        chosen, number, left = {}, variants - 1, set[str]().union(*taken)
        while True:
            chosen[number] = tuple(sorted(taken[number]))
            left -= taken[number]
            if not left:
                return chosen
            _, number = max((len(each & left), place) for place, each in enumerate(taken))
