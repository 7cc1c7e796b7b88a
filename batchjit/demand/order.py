"""One request for fatbins, against one state of the files: plan, run, describe and check."""

from typing import Any, NamedTuple

import msgspec

from batchjit import events
from batchjit.cache.results import Results
from batchjit.cache.store import Store
from batchjit.demand import targets
from batchjit.demand.messages import Inputs, Request
from batchjit.demand.workshop import Workshop
from batchjit.errors import BuildError
from batchjit.loader._index import shown
from batchjit.manifest.load import Manifest, Module
from batchjit.output import describe, optional
from batchjit.output.index import Entry
from batchjit.plan import variants
from batchjit.plan.jobs.pack import PackJob
from batchjit.plan.module_planner import ModulePlanner, Planned
from batchjit.plan.planner import Plan
from batchjit.plan.unlisted import Choices
from batchjit.plan.variants import Variant
from batchjit.run.control import Control
from batchjit.run.narrator import Narrator
from batchjit.run.progress import Progress
from batchjit.snapshot import Snapshot, is_toolkits


def changed(inputs: Inputs, snapshot: Snapshot) -> list[str]:
    for name in filter(variants.link_kind, inputs.states):
        snapshot.content(name, binary=True)
    globs = [each for each, matches in inputs.globs.items() if snapshot.glob(each) != matches]
    return snapshot.differences(inputs.states) + globs


class Order(NamedTuple):
    request: Request
    manifest: Manifest
    module: Module
    choices: Choices
    snapshot: Snapshot
    progress: Progress

    def fill(
        self, workshop: Workshop, store: Store, control: Control
    ) -> list[tuple[dict[str, Any], bytes] | None]:
        request, choices, progress = self.request, self.choices, self.progress
        asked = [choices.variant(each) for each in request.variants]
        distinct = {frozenset(each.texts.items()): each for each in asked}
        plan = self._plan(list(distinct.values()), workshop)
        name, made = self.manifest.name, {}
        with workshop.results(name, plan, self.snapshot, store, progress, control) as results:
            # Its notices, such as that a module holds no kernel, are about output folders.
            entries, problems = describe.entries(plan.fatbins, results, lambda notice: None)
            progress.check(problems)
            kept = self._sifted(plan, entries, results, workshop)
            # A package's files are known by their archive's checksum.
            sources = request.sources or self._inputs(results)
            for job, entry in kept:
                variant = distinct[key := frozenset(entry.variant.items())]
                more = {
                    "library": name,
                    "sources": sources,
                    "unlisted": not request.gpu
                    and bool(request.kernel or not choices.knows(variant)),
                    "refused": self._refusal(job, entry, plan, results),
                }
                made[key] = (
                    msgspec.json.decode(msgspec.json.encode(entry)) | more,
                    results.data(job),
                )
        return [made.get(frozenset(each.texts.items())) for each in asked]

    def _sifted(
        self, plan: Plan, built: list[tuple[PackJob, Entry]], results: Results, workshop: Workshop
    ) -> list[tuple[PackJob, Entry]]:
        """Check the limits. As in a build, optional variants may fail so long as one is left."""
        progress, sifted = self.progress, optional.sift(plan.fatbins, built, results.known)
        narrator = Narrator(progress, self.snapshot.view, workshop.compilers.toolchain, None)
        for job in sifted.at_fault:
            narrator.rejected(job, results.known[job])
        try:
            progress.check(sifted.problems)
        except BuildError as error:
            if not sifted.kept:
                # A prefetch may have had others in hand, which it did not ask for.
                vars(error)["none_left"] = True
            raise
        for each in sifted.left_out:
            progress.emit(events.LeftOut(each.name, each.variant, each.arch, each.reason))
        return sifted.kept

    def _plan(self, asked: list[Variant], workshop: Workshop) -> Plan:
        """Never merged: the result must be the one that a request for one variant looks for."""
        module, kernel, toolchain = self.module, self.request.kernel, workshop.compilers.toolchain
        archs, planned = targets.of(self.request, module, toolchain), Planned()
        notice = self.progress.notice
        planner = ModulePlanner(planned, module, archs, toolchain, self.snapshot, notice)
        wanted = []
        for place, variant in enumerate(asked):
            file = f"{variants.file_stem(module.name, variant.texts)}.fatbin"
            each = planner.wanted(variant, place, file)
            if kernel:
                self.choices.check_kernel(variant, kernel)
                source = planner.source_of(kernel, each.names, each.listed)
                each = each._replace(listed={source: (kernel,)})
            wanted.append(each)
        fatbins = planner.apart(wanted)
        return Plan(planned.jobs, list(planned.compiles.values()), fatbins, [module])

    def _read(self, results: Results) -> set[str]:
        lists = {each for result in results.known.values() for each in result.reads}
        names = self.snapshot.sources().union(*(results.reads(each) or () for each in lists))
        # Debug info has the toolkit's headers read by their real paths.
        aliases = self.snapshot.view.aliases.items()
        toolkit = tuple(f"{place}/" for alias, place in aliases if is_toolkits(alias))
        return {name for name in names if not is_toolkits(name) and not name.startswith(toolkit)}

    def _inputs(self, results: Results) -> Inputs:
        names = {self.manifest.path.rpartition("/")[2], *self._read(results)}
        return Inputs({name: self.snapshot.state(name) for name in names}, self.snapshot.globs)

    def _refusal(self, job: PackJob, entry: Entry, plan: Plan, results: Results) -> str | None:
        kernel = self.request.kernel
        if not kernel:
            return None
        from batchjit.demand import variables

        names = [name for name in self._read(results) if not variants.link_kind(name)]
        texts = {each.text for each in plan.compiles}
        texts.update(filter(None, map(self.snapshot.content, names)))
        images = zip(job.archs, map(results.data, job.needs), strict=True)
        if not (found := variables.changeable(images, texts)):
            return None
        return (
            f"`{kernel}` is not in the `kernels` of {entry.name}({shown(entry.variant)}), and"
            f" compiled apart it would have its own copy of the variable `{found[0]}`; list it in"
            " `kernels`, or declare the variable const"
        )
