"""Plan, compile and return the variants that one request of a program asks for."""

import functools
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import msgspec

from batchjit.demand import generated, targets, variables
from batchjit.demand.messages import Inputs, Request
from batchjit.errors import BuildError, NoneLeft
from batchjit.loader._index import shown
from batchjit.manifest.load import Manifest, Module
from batchjit.output.index import Entry
from batchjit.passes import Pass
from batchjit.plan import planner, variants
from batchjit.plan.jobs.base import Job
from batchjit.plan.jobs.pack import PackJob
from batchjit.plan.module_planner import ModulePlanner, Planned
from batchjit.plan.planner import Plan
from batchjit.plan.recorded import Recorded
from batchjit.plan.size import Tally
from batchjit.plan.unlisted import Choices
from batchjit.plan.variants import Variant
from batchjit.run.progress import Progress
from batchjit.snapshot import Snapshot, belongs_to_toolkit


def changed(inputs: Inputs, snapshot: Snapshot) -> list[str]:
    for name in filter(variants.link_kind, inputs.states):
        snapshot.content(name, binary=True)
    globs = [each for each, matches in inputs.globs.items() if snapshot.glob(each) != matches]
    return snapshot.differences(inputs.states) + globs


def variants_of(
    manifest: Manifest, module: Module, snapshot: Snapshot, progress: Progress
) -> list[Variant]:
    sources = variants.Sources(module, snapshot)
    Tally().admit(module, sources, [])
    return Recorded(manifest, snapshot, progress.notice).every(module, sources)


def _with_needs(job: Job) -> set[Job]:
    return {job}.union(*map(_with_needs, job.needs))


class _Asked(NamedTuple):
    module: Module
    choices: Choices
    variant: Variant
    # Whether the matrix or `recorded` has it.
    is_known: bool


class Delivery:
    def __init__(self, request: Request, modules: tuple[Module, ...], current: Pass) -> None:
        """The request's variants are made of each module. Only generated ones come in numbers."""
        self._request, self._pass = request, current
        self._modules = [self._prepared(each) for each in modules]
        self._witnesses: list[Job] = []
        self._has_prebuilt_inputs = False
        # Variants that read the same files share one, which `reload` then checks once.
        self._records: dict[Hashable, Inputs] = {}
        earlier = request.made_from
        if isinstance(earlier, Inputs) and (names := changed(earlier, current.snapshot)):
            raise LookupError(
                f"{names[0]} has changed since this {modules[0].name} was made, so more code would"
                " not belong with it; call reload(), and ask for the module again"
            )

    def run(self) -> list[tuple[dict[str, Any], bytes] | None]:
        """For each variant asked for: its entry and its fatbin, or None if it is left out."""
        request, batch, planned = self._request, self._pass.batch, Planned()
        asked = [each for module in self._modules for each in self._plan(module, planned)]
        known = {job: each.is_known for job, each in asked}
        self._pass.check_folders()
        plan = Plan.of(planned, list(known), self._modules)
        kept = self._checked(batch.run(plan, present=lambda job: None))

        made = {}
        for job, entry in kept:
            is_unlisted = bool(request.kernel) or not known[job]
            # `_demand.py` in the loader says what these are for.
            more = {
                "cache_file": batch.results.store.path("fatbin", entry.sha256),
                "library": self._pass.manifest.name,
                # A package's files are known by their archive's checksum.
                "sources": request.made_from or self._inputs(job),
                "unlisted": is_unlisted and not request.gpu and not job.module.is_generated,
                "refused": self._refusal(job, entry),
                "image_data": {
                    str(arch): batch.results.data(image)
                    for arch, image in zip(job.archs, job.needs, strict=True)
                },
            }
            fields = msgspec.json.decode(msgspec.json.encode(entry))
            made[job] = fields | more, batch.results.data(job)
        return [made.get(job) for job, _ in asked]

    def _prepared(self, module: Module) -> Module:
        module = planner.defining(module, self._request.options.define, self._pass.progress.notice)
        Tally().admit_unexpanded(module)
        return generated.prepared(module, self._pass.snapshot) if module.is_generated else module

    def _asked(self, module: Module) -> Iterator[_Asked]:
        manifest, snapshot = self._pass.manifest, self._pass.snapshot
        choices = Choices(module, variants.Sources(module, snapshot))
        if module.is_generated:
            yield _Asked(module, choices, choices.variant({}), is_known=True)
            return
        # With a snapshot of its own: this very program may be adding to that file.
        recorded = Recorded(manifest, Snapshot(snapshot.view), self._pass.progress.notice)
        for variant in map(choices.variant, self._request.variants):
            known = recorded.version_of(variant, module, choices)
            yield _Asked(module, choices, known or variant, bool(known))

    def _checked(self, fatbins: list[PackJob]) -> list[tuple[PackJob, Entry]]:
        """As in a build, optional variants may fail so long as one is left."""
        # Its notices, such as that a module holds no kernel, are about output folders.
        built = self._pass.describe(fatbins, lambda notice: None)
        try:
            self._pass.check(built, other_symbols=None)
        except BuildError as error:
            if built.sifted.kept:
                raise
            # A prefetch may have had others in hand, which it did not ask for.
            raise NoneLeft(*error.args) from None
        return built.sifted.kept

    def _plan(self, module: Module, planned: Planned) -> list[tuple[PackJob, _Asked]]:
        """Never merged: the result must be the one that a request for one variant looks for."""
        toolchain, snapshot = self._pass.toolchain, self._pass.snapshot
        every = list(self._asked(module))
        archs = targets.of(self._request, module, toolchain)
        jobs = ModulePlanner(
            planned, module, archs, toolchain, snapshot, self._pass.progress.notice
        )
        distinct = {frozenset(each.variant.texts.items()): each for each in every}
        # There is no index here, so a place only keeps the request's order.
        fatbins = {
            key: self._fatbin(jobs, each, len(planned.jobs)) for key, each in distinct.items()
        }
        return [(fatbins[frozenset(each.variant.texts.items())], each) for each in every]

    def _fatbin(self, jobs: ModulePlanner, asked: _Asked, place: int) -> PackJob:
        file = f"{variants.file_stem(asked.module.name, asked.variant.texts)}.fatbin"
        each, kernel = jobs.wanted(asked.variant, place, file), self._request.kernel
        if not kernel:
            return jobs.apart([each])[0]
        asked.choices.check_kernel(asked.variant, kernel)
        source = jobs.source_of(kernel, each.names, each.listed)
        (fatbin,) = jobs.apart([each._replace(listed={source: (kernel,)})])
        both = each.listed | {source: (*each.listed.get(source, ()), kernel)}
        self._witnesses += variables.witnesses(jobs, fatbin, each._replace(listed=both))
        self._has_prebuilt_inputs = any(map(variants.link_kind, each.names))
        return fatbin

    def _inputs(self, fatbin: PackJob) -> Inputs:
        """The user's files that its jobs read or looked for, and those that all jobs depend on."""
        results, snapshot = self._pass.batch.results, self._pass.snapshot
        jobs = _with_needs(fatbin)
        lists = frozenset(each for job in jobs for each in results.known[job].reads)
        sources = frozenset(job.recipe.source for job in jobs if job.recipe) & self._sources
        if (lists, sources) not in self._records:
            names = self._common_names.union(sources, *(results.reads(e) or () for e in lists))
            # Debug info has the toolkit's headers read by their real paths.
            aliases = snapshot.view.aliases.items()
            toolkit = tuple(f"{place}/" for alias, place in aliases if belongs_to_toolkit(alias))
            own = (n for n in names if not belongs_to_toolkit(n) and not n.startswith(toolkit))
            self._records[lists, sources] = Inputs(
                {name: snapshot.state(name) for name in own}, snapshot.globs
            )
        return self._records[lists, sources]

    @functools.cached_property
    def _sources(self) -> set[str]:
        """The files among the sources of the request's compiles."""
        names = {job.recipe.source for job in self._pass.batch.results.known if job.recipe}
        return names & self._pass.snapshot.sources()

    @functools.cached_property
    def _common_names(self) -> set[str]:
        """The manifest, and all else that planning has read, such as files of options."""
        manifest = self._pass.manifest.path.rpartition("/")[2]
        return {manifest, *self._pass.snapshot.sources() - self._sources}

    def _refusal(self, job: PackJob, entry: Entry) -> str | None:
        kernel = self._request.kernel
        if not kernel:
            return None
        results = self._pass.batch.results
        unlisted = f"`{kernel}` is not in the `kernels` of {entry.name}({shown(entry.variant)})"
        found = variables.in_sources(self._witnesses, results)
        if found is None:
            return f"{unlisted}, and does not compile together with those that are"
        if self._has_prebuilt_inputs:
            found += variables.in_prebuilt_inputs(job, results)
        if not found:
            return None
        return (
            f"{unlisted}, and compiled apart it would have its own copy of the variable"
            f" `{found[0]}`; list it in `kernels`, or declare the variable const"
        )
