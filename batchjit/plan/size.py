"""The limits on a build's size, checked before any job is made."""

from collections import Counter

from batchjit.manifest.load import Module
from batchjit.manifest.matrix import Matrix
from batchjit.plan.variants import Sources, link_kind
from batchjit_workers.arch import Arch

# A job is a compile, the link of an image, or the packing of at least one image.
LIMITS = {
    "compiles": 200_000,
    "images": 200_000,
    "inputs of images": 1_000_000,
    "kernel names": 1_000_000,
    "matrix values": 10_000_000,
    "steps of `where`": 20_000_000,
}


class Tally:
    """Adds up the size of a build, and raises when it passes a limit."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def admit(self, module: Module, sources: Sources, targets: list[Arch]) -> None:
        """Count a module in, or refuse it."""
        # What all combinations share is multiplied out, so a huge matrix is never expanded.
        shared = _one_combination(module, sources.shared(), targets)
        size = module.matrix.size()
        if module.matrix.conditions:
            # A tuning space is mostly ruled out, so only what is left of it counts further.
            self._count(module, {"steps of `where`": size * _steps(module.matrix)})
            size = sum(1 for _ in module.matrix.expand({}))
        self._count(module, {what: count * size for what, count in shared.items()})
        if sources.vary():
            for values in module.matrix.expand({}):
                own = _one_combination(module, sources.of(values), targets)
                self._count(module, {what: own[what] - shared[what] for what in own})

    def admit_unexpanded(self, module: Module) -> None:
        """Refuse a matrix that would take too long to expand, without trying."""
        matrix = module.matrix
        what, each = ("steps of `where`", _steps(matrix)) if matrix.conditions else ("images", 1)
        self._count(module, {what: matrix.size() * each})

    def _count(self, module: Module, more: dict[str, int]) -> None:
        self._counts.update(more)
        for what, limit in LIMITS.items():
            if self._counts[what] > limit:
                module.node.fail(
                    f"takes the build past the limit of {limit:,} {what}, counted before `exclude`;"
                    " shrink the matrix, `sources` or `archs`, or list the rows that go together"
                    " as tables"
                )


def _one_combination(module: Module, names: list[str], targets: list[Arch]) -> dict[str, int]:
    variants = max(1, len(names)) if module.each_source else 1
    compiled = sum(not link_kind(name) for name in names) + bool(module.code)
    inputs = max(len(names), len(module.sources)) + variants * len(module.libraries)
    parses = len(targets)
    if module.settings.base_arch:
        parses = len({arch if arch.kind == "lto" else None for arch in targets})
    kernels = [(each.matrix.size(), len(each.matrix.keys)) for each in module.kernels]
    keys = len(module.matrix.keys)
    steps = sum(each.matrix.size() * _steps(each.matrix) for each in module.kernels)
    steps += _steps(module.matrix) if module.each_source else 0
    return {
        "compiles": compiled * parses,
        "images": variants * len(targets),
        "inputs of images": inputs * len(targets),
        "kernel names": variants * sum(size for size, _ in kernels),
        "matrix values": variants * (keys + sum(size * own for size, own in kernels)),
        "steps of `where`": variants * steps,
    }


def _steps(matrix: Matrix) -> int:
    """What it takes to make one combination and test it."""
    terms = sum(each.terms for each in matrix.conditions)
    return terms and terms + len(matrix.keys)
