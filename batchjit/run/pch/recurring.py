"""Guess which headers the next build will parse again, from those that the last one parsed.

A build with a single compile cannot repay a PCH. But if an earlier build had the same headers,
someone is editing the source, and more such builds will follow. If it is a header that they edit,
a PCH of the includes above that header still serves:

    #include <cub/cub.cuh>    // as last time: worth a PCH
    #include "tile.cuh"       // edited

A wrong guess costs only time.
"""

import msgspec

from batchjit.cache.pchs import PchStore
from batchjit.run.pch.groups import Family, Group
from batchjit.snapshot import Snapshot
from batchjit_workers.cpp.includes import includes
from batchjit_workers.protocol import Reads


class Seen(msgspec.Struct):
    """The note that a build leaves under a group's key."""

    # All that one of its compiles read, in order.
    reads: Reads
    # How many of its steps are taken to be steady.
    depth: int
    # If that build made a PCH which it could not keep: the size that the cache was allowed.
    unkept_with_cap: int = 0


def was_in_vain(group: Group, store: PchStore, snapshot: Snapshot) -> bool:
    seen = store.note("seen", group.key, Seen)
    return bool(
        seen and seen.unkept_with_cap == store.size_cap and not snapshot.differences(seen.reads)
    )


def steady_depth(group: Group, store: PchStore, snapshot: Snapshot) -> int | None:
    """How many of the group's steps are worth a PCH for later builds, if any are."""
    seen = store.note("seen", group.key, Seen)
    if not seen:
        return None
    changed = snapshot.differences(seen.reads)
    if not changed:
        return seen.depth
    first_change = list(seen.reads).index(changed[0])
    starts = [each for each in _starts(group.families[0], seen.reads) if each[0] <= first_change]
    files_above, steps_above = max(starts, default=(0, 0))
    return min(steps_above, group.depth) if files_above > len(seen.reads) / 2 else None


def _starts(family: Family, reads: Reads) -> list[tuple[int, int]]:
    """For each include that was read: how many names came before it, and how many steps."""
    rest = family.jobs[0].text[family.steps[-1].end if family.steps else 0 :]
    present = [(place, f"/{name}") for place, (name, state) in enumerate(reads.items()) if state]
    starts = [(0, 0)]
    for steps_above, text in enumerate([*(step.text for step in family.steps), rest]):
        for include in includes(text):
            place = next((n for n, name in present if name.endswith(f"/{include.name}")), 0)
            # Otherwise an earlier header had already included it.
            if place > starts[-1][0]:
                starts.append((place, steps_above))
    return starts
