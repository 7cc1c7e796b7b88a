"""Sort compiles into groups that can share a PCH."""

import contextlib
import os
import re
from collections.abc import Callable, Container, Hashable, Iterable
from pathlib import Path

from batchjit.plan.jobs.base import key_of
from batchjit.plan.jobs.compile import CompileJob
from batchjit.run.pch import scan
from batchjit.snapshot import Snapshot, belongs_to_toolkit
from batchjit.text import KIB
from batchjit_workers import trap
from batchjit_workers.cpp.includes import Include, includes
from batchjit_workers.cpp.options import preprocessing
from batchjit_workers.files import read_file
from batchjit_workers.protocol import Diagnostic, PchReport, Reads

# A longer prefix gets a PCH of its own with this many jobs; what is left over needs only two,
# or one if the PCH is to outlast the build.
_SHARES = (4, 2, 1)
# Less header text than this is not worth a PCH.
_LIGHT_BYTES = 32 * KIB
# NVRTC reads a header of its own before every source, which is a quarter of a small compile. A PCH
# of that alone saves 10 ms a use, and so needs this many.
LEAST_LIGHT_JOBS = 16
# Names that a macro would spell in just this way, so that a header's use of one can be seen.
_PLAIN_NAME = re.compile(r"[-\w./+ ]+", re.ASCII)


class Family:
    """The compiles of one source that differ only in the values of their macros."""

    def __init__(self, job: CompileJob, snapshot: Snapshot) -> None:
        self.jobs: list[CompileJob] = []
        self.recipe = job.recipe
        self.steps = scan.steps(job.text)
        self.macro_names = frozenset(trap.values(job.recipe.macros))
        self.uses_pch = job.module.settings.uses_pch
        self.fixed_macros = _fixed_macros(job)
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
            (self.fixed_macros, _merges_macros(self.jobs[0])),
            tuple(step.text for step in steps),
            tuple(name for name, state in self.siblings(depth).items() if state),
            (recipe.source, self.jobs[0].text[: steps[-1].end if steps else 0]) if private else (),
        )

    def includes_more(self, depth: int) -> bool:
        """Whether the source seems to include anything below its first steps."""
        return bool(includes(self.jobs[0].text[self.steps[depth - 1].end if depth else 0 :]))

    def is_light(self, depth: int) -> bool:
        """A guess, from the text alone. A header that is not the project's own counts as heavy."""
        given, source = preprocessing(self.recipe.options), self.recipe.source
        folders = [each for each in given.folders if not belongs_to_toolkit(each)]
        # Each with the file that includes it.
        waiting = [(Include(name, quoted=True), "") for name in given.pre_included]
        waiting += [(each, source) for step in self.steps[:depth] for each in includes(step.text)]
        seen, total = set(), 0
        while waiting and total < _LIGHT_BYTES:
            include, includer = waiting.pop()
            if not include.name:
                continue
            places = map(self._snapshot.view.locate, include.places(includer, folders))
            found = next(filter(os.path.isfile, places), None)
            if not found:
                return False
            if (found := os.path.realpath(found)) not in seen:
                seen.add(found)
                # If it cannot be read, it is for the compile to say so.
                header = read_file(found) or b""
                total += len(header)
                waiting += [(each, found) for each in includes(header)]
        return total < _LIGHT_BYTES


class Group:
    """The families that share the PCH of their first `depth` steps."""

    def __init__(
        self,
        families: list[Family],
        depth: int,
        *,
        open_ended: bool = False,
        only_for: str | None = None,
    ) -> None:
        """An open-ended group traps every macro that it can, to serve values yet to come.

        `only_for` names the source, where a PCH of these headers is known to serve no other.
        """
        self.families, self.depth = families, depth
        # It takes this many jobs to repay the PCH.
        self.least_jobs = LEAST_LIGHT_JOBS if not depth and families[0].is_light(0) else 2
        values: dict[str, set[str]] = {}
        for family in families:
            for job in family.jobs:
                for name, value in trap.values(job.recipe.macros).items():
                    values.setdefault(name, set()).add(value)
        everywhere = frozenset.intersection(*(family.macro_names for family in families))
        self.optional = tuple(sorted(values.keys() - everywhere))
        self.trapped = tuple(
            name
            for name, given in sorted(values.items())
            if len(given) > 1
            or name in self.optional
            or trap.stays_trapped(name, *given)
            or (open_ended and trap.can_give(*given))
        )
        constant = [(name, *values[name]) for name in sorted(values) if name not in self.trapped]
        macros = self.trapped, self.optional, constant
        self.key = key_of(families[0].prefix(depth), macros, only_for)


def serves(report: PchReport, family: Family) -> bool:
    """Whether the PCH of the family's group holds just what the family itself would parse."""
    own_source = report.source in (None, family.recipe.source)
    return report.status == "created" and own_source and family.macro_names >= {*report.tested}


def read_twice(held: Reads, below: Reads, snapshot: Snapshot) -> Diagnostic | None:
    """A header of the PCH's that a compile then read again, where a plain one might not have.

    A plain compile knows a `#pragma once` header under any name, such as a link's. A PCH keeps only
    the name under which it was read.
    """
    states, locate = set(held.values()), snapshot.view.locate
    for name, state in below.items():
        for other in held if state and state in states else ():
            if held[other] != state or os.path.normpath(other) == os.path.normpath(name):
                continue
            # If either has gone, the build starts over.
            with contextlib.suppress(OSError):
                is_twin = os.path.samefile(locate(name), locate(other))
                if is_twin and re.search(rb"\bonce\b", Path(locate(name)).read_bytes()):
                    reason = f"this header is also included as {other}; include it by one name"
                    return Diagnostic("remark", reason, name, 1)
    return None


def _fixed_macros(job: CompileJob) -> tuple[tuple[str, str], ...]:
    """Those that only a -D can give, so that no PCH serves two of their values."""
    return tuple(macro for macro in job.recipe.macros if not trap.can_give(macro[1]))


def _merges_macros(job: CompileJob) -> bool:
    """Such a compile has the front end write its expanded text, which is an option of the PCH's."""
    return job.is_spot_check or any(
        trap.stays_trapped(name, value) for name, value in job.recipe.macros
    )


def families(jobs: Iterable[CompileJob], snapshot: Snapshot) -> list[Family]:
    found: dict[Hashable, Family] = {}
    for job in jobs:
        recipe = job.recipe
        key = (
            (recipe.source, recipe.source_digest, recipe.options, recipe.stand_ins),
            (tuple(name for name, _ in recipe.macros), _fixed_macros(job), _merges_macros(job)),
            job.module.settings.uses_pch,
        )
        if key not in found:
            found[key] = Family(job, snapshot)
        found[key].jobs.append(job)
    return list(found.values())


class Grouping:
    """Gives each family the longest prefix that enough jobs share. Some may get no group."""

    def __init__(
        self,
        verdict: Callable[[str], PchReport | None] = lambda key: None,
        *,
        singles: Container[Family] = (),
        open_ended: bool = False,
    ) -> None:
        """`verdict` says, by a group's key, how its PCH fell short, which shortens or splits it.

        Each of `singles` gets a group even if it has only one job.
        """
        self._verdict, self._singles, self._open_ended = verdict, singles, open_ended
        # Why a family's prefix was cut short.
        self.obstacles: dict[Family, Diagnostic] = {}

    def form(
        self, members: list[Family], limit: int | None = None, only_for: str | None = None
    ) -> list[Group]:
        """No prefix has more than `limit` steps."""
        candidates: dict[tuple[int, Hashable], list[Family]] = {}
        for family in members:
            if not family.uses_pch:
                continue
            depths = [n + 1 for n, step in enumerate(family.steps[:limit]) if step.includes]
            if preprocessing(family.recipe.options).pre_included:
                depths.append(0)
            for depth in depths:
                candidates.setdefault((depth, family.prefix(depth)), []).append(family)

        groups: list[Group] = []
        placed: set[Family] = set()
        for share in _SHARES:
            for (depth, _), sharing in sorted(candidates.items(), key=lambda each: -each[0][0]):
                free = [family for family in sharing if family not in placed]
                jobs = sum(len(family.jobs) for family in free)
                enough = jobs >= share and (jobs > 1 or free[0] in self._singles)
                if enough and not free[0].is_light(depth):
                    placed.update(free)
                    groups += self._judged(free, depth, only_for)
        return groups

    def form_light(self, members: list[Family]) -> list[Group]:
        """For the sources with no heavy header: groups that share only NVRTC's own."""
        candidates: dict[Hashable, list[Family]] = {}
        for family in members:
            every = len(family.steps)
            # A compile that fails through a PCH is done again, which would cost more than it saves.
            may_use = family.uses_pch and not family.recipe.optional
            if may_use and not family.includes_more(every) and family.is_light(every):
                candidates.setdefault(family.prefix(0), []).append(family)
        return [
            group
            for alike in candidates.values()
            if sum(len(family.jobs) for family in alike) >= LEAST_LIGHT_JOBS
            for group in self._judged(alike, 0, None)
        ]

    def _judged(self, members: list[Family], depth: int, only_for: str | None) -> list[Group]:
        """Their group, or what can take its place if its PCH was tried and fell short."""
        group = Group(members, depth, open_ended=self._open_ended, only_for=only_for)
        report = self._verdict(group.key)
        if self._open_ended and report and report.status == "dependent":
            # The headers use a macro, which may be one that keeps its value.
            group = Group(members, depth, only_for=only_for)
            report = self._verdict(group.key)
        if report is None:
            return [group]
        if not report.tested and not report.source:
            if report.why:
                self.obstacles.update(dict.fromkeys(members, report.why))
            return self.form(members, report.step, only_for) if report.step >= 0 else []

        group.families = [family for family in members if serves(report, family)]
        groups = [group] if group.families else []
        others: dict[tuple[str | None, frozenset[str]], list[Family]] = {}
        for family in members:
            if not serves(report, family):
                source = family.recipe.source if report.source else only_for
                defined = family.macro_names.intersection(report.tested)
                others.setdefault((source, defined), []).append(family)
        for (source, _), alike in others.items():
            groups += self.form(alike, depth, source)
        return groups
