"""Say how one variant's part of an image differs from its image in a plain build."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from batchjit.output.index import Entry
from batchjit.output.verify.cubin import Cubin
from batchjit_workers.images.outline import Ptx
from batchjit_workers.images.reach import Reach
from batchjit_workers.images.symbols import readable
from batchjit_workers.merged_names import variant_in, without_namespace


class Side(NamedTuple):
    entry: Entry
    # The image's place among the entry's.
    number: int
    image: Cubin | Ptx

    def describe(self, name: str) -> Reach | None:
        entry = self.entry
        symbol = entry.images[self.number].kernels.get(name) or entry.kernels.get(name, "")
        return self.image.describe(symbol)


def in_index(ours: Entry, theirs: Entry) -> Iterator[str]:
    for name in sorted(ours.kernels.keys() ^ theirs.kernels.keys()):
        yield f"`{name}` is {'extra' if name in ours.kernels else 'missing'}"


def in_code(ours: Side, theirs: Side) -> Iterator[str]:
    mine, plain = (each.entry.images[each.number].resources or {} for each in (ours, theirs))
    for name in ours.entry.kernels:
        first, second = ours.describe(name), theirs.describe(name)
        if first is None or second is None:
            if first != second:
                yield f"`{name}` is {'missing' if first is None else 'extra'}"
        elif first.code != second.code:
            yield f"the code of `{name}` differs"
        elif first.data != second.data:
            yield f"the initialized data of `{name}` differs"
        elif mine.get(name) != plain.get(name):
            yield f"the resources of `{name}` differ"


def in_variables(variant: int, writable: Sequence[str], ours: Side, theirs: Side) -> Iterator[str]:
    """For a merged variant, whose plain compile has these `writable` ones."""
    merged, alone = ours.image, theirs.image
    own = {
        without_namespace(readable(s)): s for s in merged.variables() if variant_in(s) == variant
    }
    shared = {readable(s) for s in merged.variables() if variant_in(s) is None} if writable else ()
    for name in writable:
        if name in shared and name not in own:
            yield f"it shares the variable `{name}` with other variants"
    # Even those that no kernel uses and `kernels` does not list.
    for symbol in alone.variables() if own else ():
        name = readable(symbol)
        if name in own and merged.describe(own[name]) != alone.describe(symbol):
            yield f"the initialized data of `{name}` differs"
