"""Point out a build that `merge` would make much faster."""

from collections import defaultdict
from collections.abc import Mapping

from batchjit.plan.jobs.base import Job
from batchjit.plan.jobs.link import prebuilt_inputs
from batchjit.plan.jobs.pack import PackJob

_MANY_VARIANTS = 8
_MANY_SECONDS = 20


def on_merging(fatbins: list[PackJob], seconds: Mapping[Job, float]) -> str | None:
    """`seconds` has the jobs that this build ran. A manifest that mentions `merge` has chosen."""
    spent: dict[tuple[str, str], list[float]] = defaultdict(list)
    for fatbin in fatbins if seconds else ():
        if "merge" in fatbin.module.settings.nodes or fatbin.relocatable:
            continue
        compiles = {job for image in fatbin.needs for job in image.needs or [image]}
        sources = {job.recipe.source if job.recipe else "" for job in compiles}
        mergeable = not any(prebuilt_inputs(each) for each in fatbin.needs) and all(
            arch.kind != "lto" for arch in fatbin.archs
        )
        if mergeable and len(sources) == 1 and compiles <= seconds.keys():
            spent[fatbin.module.name, sources.pop()].append(sum(map(seconds.__getitem__, compiles)))
    many = {key: sum(times) for key, times in spent.items() if len(times) >= _MANY_VARIANTS}
    if sum(many.values()) < _MANY_SECONDS:
        return None
    names = ", ".join(dict.fromkeys(name for name, _ in many))
    return f"`merge = true` could build the variants of {names} much faster; `false` silences this"
