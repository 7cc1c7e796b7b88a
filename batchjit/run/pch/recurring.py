"""Guess which headers the next build will parse again, from those that the last one parsed.

A build with a single compile cannot repay a PCH. But if an earlier build had the same headers,
someone is editing the source, and more such builds will follow. If it is a header that they edit,
a PCH of the includes above that header still serves:

    #include <cub/cub.cuh>    // as last time: worth a PCH
    #include "tile.cuh"       // edited

A wrong guess costs only time.
"""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from batchjit.cache.pchs import PchStore
from batchjit.plan.jobs.compile import CompileJob
from batchjit.run.pch.groups import Family, Group, Grouping
from batchjit.run.pch.pool import GUESSED_FILE_BYTES, PchPool
from batchjit.snapshot import Snapshot
from batchjit_workers.cpp.includes import includes
from batchjit_workers.files import digest
from batchjit_workers.protocol import Reads

# Fewer jobs than this gain more from a shorter PCH that lasts than from a whole one that won't.
_MANY_JOBS = 4


class Seen(msgspec.Struct):
    """The note that a build leaves under a group's key."""

    # All that one of its compiles read, in order.
    reads: Reads
    # How many of its steps are taken to be steady.
    depth: int
    # If that build made a PCH which it could not keep: the size that the cache was allowed.
    unkept_with_cap: int = 0


class Wish(NamedTuple):
    """A PCH that later batches could use."""

    key: str
    # A compile of nothing but its directives.
    job: CompileJob
    # Whether an earlier batch had these headers too.
    is_recurring: bool


class Outlook:
    """One batch's reading of the notes, and the notes that it leaves."""

    def __init__(
        self,
        pool: PchPool,
        store: PchStore,
        snapshot: Snapshot,
        grouping: Grouping,
        *,
        is_awaited: bool,
    ) -> None:
        self._is_awaited = is_awaited
        self._pool, self._store, self._snapshot, self._grouping = pool, store, snapshot, grouping
        # The groups whose PCH is worth making for later builds alone.
        self.recurring: set[Group] = set()
        # Those whose PCH the cache could not keep last time.
        self.unkept: set[Group] = set()
        # Until a group has left a note of its headers: that group, and the key to leave it under.
        self._to_note: dict[Family, tuple[Group, str]] = {}
        # The depth of each prefix that no note knows of, by its key.
        self._to_mark: dict[str, int] = {}

    def groups_for(self, whole: Group, jobs: int) -> list[Group]:
        """The group, or a shorter one in its place, going by what earlier builds have seen."""
        if self._is_awaited and jobs < _MANY_JOBS:
            whole = self._longest_known(whole)
        chosen = [whole]
        if not self._pool.exists(whole.key):
            if _was_in_vain(whole, self._store, self._snapshot):
                self.unkept.add(whole)
                return chosen
            depth = _steady_depth(whole, self._store, self._snapshot)
            if depth is not None and depth < whole.depth and jobs < _MANY_JOBS:
                chosen = self._grouping.form(whole.families, depth) or chosen
            # More than the cache can hold would only push each other out.
            room = len(self.recurring) <= self._store.size_cap // GUESSED_FILE_BYTES
            if depth is not None and room:
                self.recurring.update(group for group in chosen if group.depth <= depth)
        self._to_note.update(dict.fromkeys(chosen[0].families, (chosen[0], whole.key)))
        return chosen

    def _longest_known(self, whole: Group) -> Group:
        """Sources that come one by one may share only their first includes. Each leaves a mark."""
        group = whole
        while not self._pool.exists(group.key) and not self._store.note("seen", group.key, Seen):
            self._to_mark[group.key] = group.depth
            shorter = self._grouping.form(group.families, group.depth - 1) if group.depth else []
            if len(shorter) != 1:
                return whole
            (group,) = shorter
        return group

    def wish(self, group: Group, family: Family) -> Wish:
        job = family.jobs[0]
        text = job.text[: family.steps[group.depth - 1].end if group.depth else 0]
        recipe = replace(job.recipe, source_digest=digest(text), expressions=(), examine=())
        return Wish(group.key, replace(job, text=text, recipe=recipe), group in self.recurring)

    def leave_note(self, family: Family, lists: Iterable[Reads], *, has_created: bool) -> None:
        """Once for each group, with what one of its jobs has read."""
        if family not in self._to_note:
            return
        while self._to_mark:
            key, depth = self._to_mark.popitem()
            self._store.put_note("seen", key, Seen({}, depth))
        group, key = self._to_note.pop(family)
        for each in group.families:
            self._to_note.pop(each, None)
        reads = {name: state for each in lists for name, state in each.items()}
        in_vain = has_created and group.key not in self._pool.kept_keys
        seen = Seen(reads, group.depth, self._store.size_cap if in_vain else 0)
        self._store.put_note("seen", key, seen)


def _was_in_vain(group: Group, store: PchStore, snapshot: Snapshot) -> bool:
    seen = store.note("seen", group.key, Seen)
    return bool(
        seen and seen.unkept_with_cap == store.size_cap and not snapshot.differences(seen.reads)
    )


def _steady_depth(group: Group, store: PchStore, snapshot: Snapshot) -> int | None:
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
