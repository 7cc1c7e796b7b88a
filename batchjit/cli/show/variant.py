"""Build one image of one variant, through the cache, and leave the output folder alone."""

import contextlib
import functools
from typing import NamedTuple

from msgspec.structs import replace

from batchjit import events
from batchjit.errors import BuildError, ConfigError, suggest
from batchjit.manifest import load
from batchjit.manifest.load import Manifest, Module
from batchjit.options import Options
from batchjit.output import describe
from batchjit.output.index import Entry
from batchjit.passes import Engine, Pass
from batchjit.plan import planner
from batchjit.plan.jobs import imageless
from batchjit.plan.jobs.pack import PackJob
from batchjit.run.control import Control
from batchjit.run.progress import Progress
from batchjit.text import shown
from batchjit.toolchain.installation import Toolchain
from batchjit_workers.arch import Arch

_MAX_LISTED = 6


class Wanted(NamedTuple):
    module: str
    values: dict[str, str]
    ptx: bool


def build(
    path: str | None, wanted: Wanted, options: Options, listener: events.Listener, control: Control
) -> tuple[Entry, bytes]:
    progress = Progress(listener)
    task = functools.partial(_image, wanted)
    with contextlib.closing(Engine()) as engine:
        origin, local = load.origin(path, None), replace(options, remote_cache=None)
        try:
            made = engine.run(origin, local, progress, control, task, keeps_images=True)
        except BuildError:
            listener(progress.summary(ok=False))
            raise
    listener(progress.summary(ok=True))
    return made


def _image(wanted: Wanted, current: Pass) -> tuple[Entry, bytes]:
    manifest, options, toolchain, snapshot, batch, progress, _ = current
    module = _module(manifest, wanted.module)
    arch = _arch(module, options, toolchain, ptx=wanted.ptx)
    narrowed = replace(manifest, modules=(replace(module, own_archs=(arch,)),))
    options = replace(options, module=(module.name,), arch=(arch,))
    plan = planner.make(narrowed, options, toolchain, snapshot, progress.notice)
    fatbin = _fatbin(plan.fatbins, wanted)

    batch.run(plan.only([fatbin]), lambda job: None)
    if culprit := imageless.rejected(fatbin, batch.results.known):
        batch.report_errors([culprit])
        raise BuildError(f"{events.label(module.name, fatbin.variant)} does not compile")
    ((_, entry),), _ = describe.entries([fatbin], batch.results, progress.notice)
    return entry, batch.results.data(fatbin.needs[0])


def _module(manifest: Manifest, name: str) -> Module:
    by_name = {module.name: module for module in manifest.modules}
    if name not in by_name:
        raise ConfigError(
            f"{shown(manifest.path)} has no module `{name}`; {suggest(name, by_name)}"
        )
    return by_name[name]


def _arch(module: Module, options: Options, toolchain: Toolchain, *, ptx: bool) -> Arch:
    """The first that a build would give of the right kind, or else the first of any kind."""
    kind = "compute" if ptx else "sm"
    targets = planner.archs_of(module, options, toolchain)
    if not targets:
        own = ", ".join(map(str, module.own_archs or ()))
        raise ConfigError(f"{module.name} is only for {own}; give one of those with --arch")
    return min(targets, key=lambda arch: arch.kind != kind)._replace(kind=kind)


def _fatbin(every: list[PackJob], wanted: Wanted) -> PackJob:
    """Keys that fit one variant select it, as in the loader."""
    values = wanted.values.items()
    fitting = [job for job in every if values <= job.variant.items()]
    fitting = [job for job in fitting if job.variant == wanted.values] or fitting
    if len(fitting) == 1:
        return fitting[0]
    ranked = sorted(fitting or every, key=lambda job: -len(values & job.variant.items()))
    choices = [" ".join(map("=".join, job.variant.items())) for job in ranked[:_MAX_LISTED]]
    listed = "".join(f"\n  {each}" for each in choices) + "\n  ..." * (len(ranked) > _MAX_LISTED)
    asked = events.label(wanted.module, wanted.values)
    if fitting:
        raise ConfigError(f"{asked} fits {len(fitting)} variants; name one:{listed}")
    fix = f"the nearest are:{listed}" if any(choices) else "it has no matrix, so give no keys"
    raise ConfigError(f"the manifest has no {asked}; {fix}")
