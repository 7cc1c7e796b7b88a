"""`limits`: the resources that a kernel, and the size that a fatbin, may not exceed."""

from batchjit.events import Diagnostic, label
from batchjit.index import Entry
from batchjit.jobs import PackJob


def check(job: PackJob, entry: Entry) -> list[Diagnostic]:
    limits = job.module.settings.limits
    figures: list[tuple[str, str | None, str, int]] = [(entry.file, None, "file_bytes", entry.size)]
    figures += [
        (f"kernel `{kernel}`", image.arch, name, getattr(resources, name))
        for image in entry.images
        for kernel, resources in (image.resources or {}).items()
        for name in resources.__struct_fields__
    ]
    return [
        job.problem(
            f"{subject} of {label(entry.name, entry.variant, arch)} has {name} = {value},"
            f" over the limit of {limit}",
            job.module.settings.nodes["limits"],
            arch,
        )
        for subject, arch, name, value in figures
        if (limit := limits.get(name)) is not None and value > limit
    ]
