"""`verify`: compare a build with one that took no shortcut, kernel by kernel."""

import functools
from collections.abc import Iterable, Iterator

from batchjit.cache.results import Results
from batchjit.events import Diagnostic, label
from batchjit.output.index import Entry, Image
from batchjit.output.verify.cubin import Cubin
from batchjit.plan.jobs.base import Job
from batchjit.plan.jobs.pack import PackJob
from batchjit.plan.problems import problem
from batchjit_workers.images.outline import Ptx
from batchjit_workers.images.symbols import demangle
from batchjit_workers.protocol import variant_in, without_namespace

Described = list[tuple[PackJob, Entry]]

_FIX = "build with --no-merge, --no-pch or --no-cache to see which is at fault, and report it"


def differences(
    built: Described, results: Results, plain: Described, plain_results: Results
) -> list[Diagnostic]:
    # The variants of a group come one after another, so few images need be open at once.
    @functools.lru_cache(maxsize=64)
    def opened(maker: Job, holder: Results, kind: str) -> Cubin | Ptx:
        return (Cubin if kind == "sm" else Ptx)(holder.data(maker))

    def compared(
        job: PackJob, ours: Entry, other: PackJob, theirs: Entry
    ) -> Iterator[tuple[str, str]]:
        for number, arch in enumerate(job.archs):
            a, b = job.needs[number], other.needs[number]
            if results.known[a].digest == plain_results.known[b].digest:
                continue
            found = []
            if arch.kind != "lto":
                sides = opened(a, results, arch.kind), opened(b, plain_results, arch.kind)
                found = list(_of_image(ours, theirs, number, *sides))
                found = found or list(_of_variables(job.served().index(ours.variant), *sides))
            # Only merging may change the bytes.
            for what in found or ([] if job.variants else ["its bytes differ"]):
                yield str(arch), what

    def unlike(key: object) -> Iterable[tuple[str | None, str]]:
        if key in ours_by_variant and key in plain_by_variant:
            return compared(*ours_by_variant[key], *plain_by_variant[key])
        return [(None, "only one of the two compiles")]

    # `optional` may have left a variant out of either.
    ours_by_variant, plain_by_variant = (
        dict[object, tuple[PackJob, Entry]](((e.name, *e.variant.items()), (j, e)) for j, e in side)
        for side in (built, plain)
    )
    return [
        problem(
            job,
            f"{label(ours.name, ours.variant, arch)} is not what a plain compile gives: {what};"
            f" {_FIX}",
            job.module.node,
            arch,
            variant=ours.variant,
        )
        for key, (job, ours) in (plain_by_variant | ours_by_variant).items()
        for arch, what in unlike(key)
    ]


def _of_image(
    ours: Entry, theirs: Entry, number: int, a: Cubin | Ptx, b: Cubin | Ptx
) -> Iterator[str]:
    image, other = ours.images[number], theirs.images[number]
    for name in ours.kernels | theirs.kernels:
        first, second = (
            a.describe(_symbol(ours, image, name)),
            b.describe(_symbol(theirs, other, name)),
        )
        if first is None or second is None:
            if first != second:
                yield f"`{name}` is {'missing' if first is None else 'extra'}"
        elif first.code != second.code:
            yield f"the code of `{name}` differs"
        elif first.data != second.data:
            yield f"the initialized data of `{name}` differs"
        elif (image.resources or {}).get(name) != (other.resources or {}).get(name):
            yield f"the resources of `{name}` differ"


def _of_variables(variant: int, a: Cubin | Ptx, b: Cubin | Ptx) -> Iterator[str]:
    """A merged variant's own, even those that no kernel uses and `kernels` does not list."""
    own = {without_namespace(demangle(s)): s for s in a.variables() if variant_in(s) == variant}
    for symbol in b.variables() if own else ():
        if (name := demangle(symbol)) in own and a.describe(own[name]) != b.describe(symbol):
            yield f"the initialized data of `{name}` differs"


def _symbol(entry: Entry, image: Image, name: str) -> str:
    return image.kernels.get(name) or entry.kernels.get(name, "")
