"""Sort compiles into groups that can share a PCH."""

import os
import re
from collections.abc import Callable, Hashable, Iterable

from batchjit import headers
from batchjit.manifest.settings import PRE_INCLUDE
from batchjit.plan.jobs.base import key_of
from batchjit.plan.jobs.compile import CompileJob
from batchjit.run.pch import scan
from batchjit.snapshot import Snapshot, is_toolkits
from batchjit.text import KIB
from batchjit_workers import trap
from batchjit_workers.protocol import PchReport, Reads

# A longer prefix gets a PCH of its own with this many jobs; what is left over needs only two.
_SHARES = (4, 2)
# Less header text than this parses faster than a PCH loads.
_LIGHT_BYTES = 32 * KIB
# Names that a macro would spell in just this way, so that a header's use of one can be seen.
_PLAIN_NAME = re.compile(r"[-\w./+ ]+", re.ASCII)


class Family:
    """The compiles of one source that differ only in the values of their macros."""

    def __init__(self, job: CompileJob, snapshot: Snapshot) -> None:
        self.jobs: list[CompileJob] = []
        self.recipe = job.recipe
        self.steps = scan.steps(job.text)
        self._snapshot = snapshot

    def siblings(self, depth: int) -> Reads:
        """The files beside the source that its first steps would find before any other."""
        folder = os.path.dirname(self.recipe.source)
        names = [os.path.join(folder, name) for step in self.steps[:depth] for name in step.quoted]
        return {name: self._snapshot.state(name) for name in names}

    def prefix(self, depth: int) -> Hashable:
        """Equal for two families if their first steps read the same files in the same way."""
        recipe, steps = self.recipe, self.steps[:depth]
        # Debug info records the source's name and lines.
        private = recipe.folder or any(step.private for step in steps)
        private = private or not _PLAIN_NAME.fullmatch(recipe.source)
        return (
            (recipe.options, recipe.stand_ins, recipe.folder),
            # A trap cannot stand for a macro that is not defined: `#ifdef` would see it.
            (tuple(name for name, _ in recipe.macros), _fixed_macros(self.jobs[0])),
            tuple(step.text for step in steps),
            tuple(name for name, state in self.siblings(depth).items() if state),
            (recipe.source, self.jobs[0].text[: steps[-1].end if steps else 0]) if private else (),
        )

    def is_light(self, depth: int) -> bool:
        """A guess, from the text alone. A header that is not the project's own counts as heavy."""
        options = self.recipe.options
        folders = [each[2:] for each in options if each[:2] == "-I" and not is_toolkits(each[2:])]
        first = [f'#include "{m[1]}"'.encode() for o in options if (m := PRE_INCLUDE.match(o))]
        texts = [("", each) for each in first]
        texts += [(os.path.dirname(self.recipe.source), step.text) for step in self.steps[:depth]]
        seen, total = set(), 0
        while texts and total < _LIGHT_BYTES:
            here, text = texts.pop()
            for name, quoted in filter(lambda each: each.name, headers.includes(text)):
                places = (
                    os.path.join(each, name) for each in ([here, *folders] if quoted else folders)
                )
                found = next(filter(os.path.isfile, map(self._snapshot.view.locate, places)), None)
                if not found:
                    return False
                if (found := os.path.realpath(found)) not in seen:
                    seen.add(found)
                    total += os.path.getsize(found)
                    with open(found, "rb") as header:
                        texts.append((os.path.dirname(found), header.read(_LIGHT_BYTES)))
        return total < _LIGHT_BYTES


class Group:
    def __init__(self, families: list[Family], depth: int, *, open_ended: bool = False) -> None:
        """An open-ended group traps every macro that it can, to serve values yet to come."""
        self.families, self.depth = families, depth
        values: dict[str, set[str]] = {}
        for family in families:
            for job in family.jobs:
                for name, value in job.recipe.macros:
                    values.setdefault(name, set()).add(value)
        self.trapped = tuple(
            name
            for name, given in sorted(values.items())
            if len(given) > 1 or (open_ended and all(map(trap.can_give, given)))
        )
        constant = [(name, *values[name]) for name in sorted(values) if name not in self.trapped]
        sources = {family.recipe.source for family in families}
        self.across_sources = len(sources) > 1
        only_for = None if self.across_sources else sources.pop()
        self.key = key_of(families[0].prefix(depth), self.trapped, constant, only_for)


def _fixed_macros(job: CompileJob) -> tuple[tuple[str, str], ...]:
    return tuple(macro for macro in job.recipe.macros if not trap.can_give(macro[1]))


def families(jobs: Iterable[CompileJob], snapshot: Snapshot) -> list[Family]:
    found: dict[Hashable, Family] = {}
    for job in jobs:
        recipe = job.recipe
        key = (
            (recipe.source, recipe.source_digest, recipe.options, recipe.stand_ins),
            (tuple(name for name, _ in recipe.macros), _fixed_macros(job), job.module.settings.pch),
        )
        if key not in found:
            found[key] = Family(job, snapshot)
        found[key].jobs.append(job)
    return list(found.values())


def form(
    members: list[Family],
    verdict: Callable[[Group], PchReport | None],
    *,
    singles: bool,
    open_ended: bool = False,
    limit: int | None = None,
) -> list[Group]:
    """Give each family the longest prefix that enough jobs share. Some may get no group.

    `verdict` says what went wrong when a group's PCH was tried, which shortens or splits it.
    """
    candidates: dict[tuple[int, Hashable], list[Family]] = {}
    for family in members:
        if not family.jobs[0].module.settings.uses_pch:
            continue
        depths = [n + 1 for n, step in enumerate(family.steps[:limit]) if step.includes]
        if any(map(PRE_INCLUDE.match, family.recipe.options)):
            depths.append(0)
        for depth in depths:
            candidates.setdefault((depth, family.prefix(depth)), []).append(family)

    groups: list[Group] = []
    placed: set[Family] = set()
    for share in (*_SHARES, 1) if singles else _SHARES:
        for (depth, _), sharing in sorted(candidates.items(), key=lambda each: -each[0][0]):
            free = [family for family in sharing if family not in placed]
            if sum(len(family.jobs) for family in free) >= share and not free[0].is_light(depth):
                placed.update(free)
                group = Group(free, depth, open_ended=open_ended)
                if open_ended and verdict(group):
                    # The headers use a macro, which may be one that keeps its value.
                    group = Group(free, depth)
                if (report := verdict(group)) is None:
                    groups.append(group)
                elif report.status == "private":
                    for source in dict.fromkeys(family.recipe.source for family in free):
                        own = [family for family in free if family.recipe.source == source]
                        groups += form(
                            own, verdict, singles=singles, open_ended=open_ended, limit=depth
                        )
                elif report.step >= 0:
                    groups += form(
                        free, verdict, singles=singles, open_ended=open_ended, limit=report.step
                    )
    return groups
