"""Turn a manifest into jobs. This reads sources, and runs nothing."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable

import msgspec

from batchjit.errors import ConfigError, suggest
from batchjit.manifest.load import Manifest, Module
from batchjit.manifest.settings import parse_define
from batchjit.options import Options
from batchjit.plan import merging, spot_checks, variants
from batchjit.plan.jobs.base import Job
from batchjit.plan.jobs.compile import CompileJob
from batchjit.plan.jobs.pack import PackJob
from batchjit.plan.module_planner import ModulePlanner, Planned
from batchjit.plan.recorded import Recorded
from batchjit.plan.size import Tally
from batchjit.snapshot import Snapshot
from batchjit.text import shown
from batchjit.toolchain import archs
from batchjit.toolchain.installation import Toolchain
from batchjit.toolchain.nvcc import IdentifiedNvcc
from batchjit_workers.arch import Arch


class Plan(msgspec.Struct, frozen=True):
    # Each job comes after those that it needs.
    jobs: list[Job]
    # Those of them that compile a source, and those that give a file in the output folder.
    compiles: list[CompileJob]
    fatbins: list[PackJob]
    # The modules that this build answers for, built or skipped.
    modules: list[Module]
    # For a shard: the fatbins that it does not pack. It replaces those that it finds declined.
    elsewhere: list[PackJob] = []
    # Other jobs whose bytes the caller will read.
    read: list[Job] = []

    @classmethod
    def of(cls, planned: Planned, fatbins: list[PackJob], modules: list[Module]) -> "Plan":
        compiles = [job for job in planned.jobs if isinstance(job, CompileJob)]
        return cls(planned.jobs.copy(), compiles, fatbins, modules)

    def only(self, fatbins: list[PackJob], others: Iterable[Job] = ()) -> "Plan":
        """The plan for these fatbins and other jobs, and what they need."""
        needed: set[Job] = set()
        waiting: list[Job] = [*fatbins, *others]
        while waiting:
            needed.add(job := waiting.pop())
            waiting += job.needs
        jobs = sorted(needed, key=lambda job: job.id)
        compiles = [job for job in jobs if isinstance(job, CompileJob)]
        return Plan(jobs, compiles, fatbins, self.modules)

    def nvccs(self) -> set[IdentifiedNvcc]:
        """The one nvcc, with each host compiler that it is given."""
        return {job.nvcc for job in self.compiles if job.nvcc}


def make(
    manifest: Manifest,
    options: Options,
    toolchain: Toolchain,
    snapshot: Snapshot,
    notice: Callable[[str], None],
) -> Plan:
    by_name = {module.name: module for module in manifest.modules}
    for name in options.module:
        if name not in by_name:
            raise ConfigError(
                f"--module: {shown(manifest.path)} has no module `{name}`; {suggest(name, by_name)}"
            )
    modules = [each for each in manifest.modules if each.name in (options.module or by_name)]
    if options.define:
        modules = [defining(each, options.define, notice) for each in modules]
    planned = Planned()
    planners = []
    tally = Tally()
    for module in modules:
        targets = archs_of(module, options, toolchain)
        if not targets:
            own = ", ".join(map(str, module.own_archs or ()))
            notice(f"skipping {module.name}, so `out` will lack it: it is only for {own}")
            continue
        sources = variants.Sources(module, snapshot)
        for doubt in variants.doubts(module, sources):
            notice(doubt)
        tally.admit(module, sources, targets)
        planner = ModulePlanner(planned, module, targets, toolchain, snapshot, notice)
        planners.append((planner, module, sources))
    every_of = Recorded(manifest, snapshot, notice).every
    expanded = [
        (planner, module, every_of(module, sources)) for planner, module, sources in planners
    ]
    stems = [[variants.file_stem(m.name, each.texts) for each in every] for _, m, every in expanded]
    # Names that differ only in case would be one file once unpacked on some systems.
    uses = Counter(stem.lower() for each in stems for stem in each)
    alike = Counter(name.lower() for name in by_name)
    fatbins, places = [], itertools.count()
    for (planner, module, every), own_stems in zip(expanded, stems, strict=True):
        clashes, wanted = alike[module.name.lower()] > 1, []
        for variant, stem in zip(every, own_stems, strict=True):
            if clashes or uses[stem.lower()] > 1:
                stem = variants.file_stem(module.name, variant.texts, clashes=True)
            wanted.append(planner.wanted(variant, next(places), f"{stem}.fatbin"))
        most = 1 if options.no_merge else planner.most_merged(wanted)
        trapped = merging.varying(wanted) if most > 1 else []
        for number, group in enumerate(merging.groups(wanted, most), 1):
            if len(group) == 1:
                fatbins += planner.apart(group)
                continue
            file = f"{variants.file_stem(module.name, {}, clashes=clashes)}.{number}.fatbin"
            fatbins.append(planner.merged(group, trapped, file))
    # Plan each source's first witness now, so that it runs beside its group.
    for first, *_ in spot_checks.by_source(fatbins):
        spot_checks.first_of(first).witness()
    return Plan.of(planned, fatbins, modules)


def defining(module: Module, texts: tuple[str, ...], notice: Callable[[str], None]) -> Module:
    try:
        macros = dict(map(parse_define, texts))
    except ValueError as error:
        raise ConfigError(f"--define: {error}") from None
    for name in sorted(module.macros.intersection(macros)):
        notice(f"-D {name} does not replace the values that the matrix of {module.name} gives")
    return msgspec.structs.replace(module, settings=module.settings.defining(macros))


def archs_of(module: Module, options: Options, toolchain: Toolchain) -> list[Arch]:
    supported = toolchain.abilities.archs
    asked = options.arch or module.profile_archs
    if module.own_archs is None:
        return archs.resolve(asked or module.settings.archs, supported)
    own = archs.resolve(module.own_archs, supported)
    return archs.keep(own, archs.resolve(asked, supported)) if asked else own
