"""Turn a manifest into jobs. This reads sources, and runs nothing."""

from collections import Counter
from collections.abc import Callable

import msgspec

from batchjit.errors import ConfigError, suggest
from batchjit.manifest.load import Manifest, Module
from batchjit.options import Options
from batchjit.plan import variants
from batchjit.plan.jobs.base import Job
from batchjit.plan.jobs.compile import CompileJob
from batchjit.plan.jobs.nvcc import NvccJob
from batchjit.plan.jobs.pack import PackJob
from batchjit.plan.module_planner import ModulePlanner, Planned
from batchjit.plan.size import Tally
from batchjit.snapshot import Snapshot
from batchjit.text import shown
from batchjit.toolchain import archs
from batchjit.toolchain.installation import IdentifiedNvcc, Toolchain
from batchjit_workers.arch import Arch


class Plan(msgspec.Struct, frozen=True):
    # Each job comes after those that it needs.
    jobs: list[Job]
    # Those of them that compile a source, and those that give a file in the output folder.
    compiles: list[CompileJob]
    fatbins: list[PackJob]
    # The modules that this build answers for, built or skipped.
    modules: list[Module]

    def nvccs(self) -> set[IdentifiedNvcc]:
        """The one nvcc, with each host compiler that it is given."""
        return {job.nvcc for job in self.compiles if isinstance(job, NvccJob)}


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
    planned = Planned()
    planners = []
    tally = Tally()
    for module in modules:
        targets = _archs(module, options, toolchain)
        if not targets:
            own = ", ".join(map(str, module.own_archs or ()))
            notice(f"skipping {module.name}, so `out` will lack it: it is only for {own}")
            continue
        sources = variants.Sources(module, snapshot)
        tally.add(module, sources, targets)
        planner = ModulePlanner(planned, module, targets, toolchain, snapshot, notice)
        planners.append((planner, module, sources))
    fatbins = []
    for planner, module, sources in planners:
        for variant in variants.expand(module, sources):
            fatbins.append(planner.add(variant))

    # Names that differ only in case would be one file once unpacked on some systems.
    uses = Counter(job.file.lower() for job in fatbins)
    alike = Counter(name.lower() for name in by_name)
    for job in fatbins:
        if uses[job.file.lower()] > 1 or alike[job.module.name.lower()] > 1:
            job.file = variants.file_stem(job.module.name, job.variant, clashes=True) + ".fatbin"
    return Plan(planned.jobs, list(planned.compiles.values()), fatbins, modules)


def _archs(module: Module, options: Options, toolchain: Toolchain) -> list[Arch]:
    supported = toolchain.abilities.archs
    asked = options.arch or module.profile_archs
    if module.own_archs is None:
        return archs.resolve(asked or module.settings.archs, supported)
    own = archs.resolve(module.own_archs, supported)
    return archs.keep(own, archs.resolve(asked, supported)) if asked else own
