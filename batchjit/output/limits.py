"""`limits`: the resources that a kernel, and the size that a fatbin, may not exceed."""

from collections.abc import Iterator

from batchjit.events import Diagnostic, label
from batchjit.output.index import Entry
from batchjit.plan.jobs.link import prebuilt_inputs
from batchjit.plan.jobs.pack import PackJob
from batchjit.plan.problems import problem


def check(job: PackJob, entry: Entry) -> list[Diagnostic]:
    if not job.module.settings.limits:
        return []
    limits = {name: top for name, top in job.module.settings.limits.items() if top is not None}
    nodes = job.module.settings.nodes
    figures: list[tuple[str, str | None, str, int]] = [(entry.file, None, "file_bytes", entry.size)]
    figures += [
        (f"kernel `{kernel}`", image.arch, name, getattr(resources, name))
        for image in entry.images
        for kernel, resources in (image.resources or {}).items()
        for name in resources.__struct_fields__
    ]
    problems = [
        problem(
            job,
            f"{subject} of {label(job.module.title, entry.variant, arch)} has {name} = {value},"
            f" over the limit of {limits[name]}",
            nodes[f"limits.{name}"],
            arch,
            variant=entry.variant,
        )
        for subject, arch, name, value in figures
        if value > limits.get(name, value)
    ]
    return problems + [
        problem(job, text, nodes["limits"], severity="warning", variant=entry.variant)
        for text in _blind(job, limits)
    ]


def _blind(job: PackJob, limits: dict[str, int]) -> Iterator[str]:
    """A limit that cannot fail must not look as if it had passed."""
    per_kernel = ", ".join(name for name in limits if name != "file_bytes")
    if per_kernel and not any(arch.kind == "sm" for arch in job.archs):
        yield (
            f"cannot check {per_kernel} without a cubin; add an sm_XX to `archs`,"
            " or lift the limit with `false`"
        )
    elif "spill_bytes" in limits:
        inputs = (each for maker in job.needs for each in prebuilt_inputs(maker))
        cubins = {each.name for each in inputs if each.kind == "cubin"}
        for name in sorted(cubins):
            yield (
                f"cannot check spill_bytes in {name}, since a cubin does not record its spills;"
                " limit stack_bytes, which includes them, and set `spill_bytes = false`"
            )
