"""The images of one variant or one merged group, packed into a fatbin by nvFatbin."""

from collections.abc import Callable
from typing import NamedTuple

from batchjit.plan.jobs.base import Estimate, Finished, Job, Known, key_of
from batchjit.plan.jobs.compile import CompileJob
from batchjit.plan.jobs.link import prebuilt_inputs
from batchjit.text import MIB
from batchjit_workers.arch import Arch
from batchjit_workers.protocol import Pack, View

_ESTIMATE = Estimate(0.001, 64 * MIB)
_ASSEMBLING = Estimate(0.05, 256 * MIB)


# `plan_replacement` leads back to all the jobs, a circle that only the garbage collector can free.
class PackJob(Job, eq=False, kw_only=True, gc=True):
    """`needs` gives the image of each of `archs`."""

    kind = "fatbin"
    archs: tuple[Arch, ...]
    compress: str
    # For the driver's compile of a PTX image.
    ptxas_options: str
    relocatable: bool
    file: str
    # Where the entries of its variants stand in the index.
    places: tuple[int, ...]
    # Listed names that no C++ source could be asked for, so the image must have them by name.
    expected: tuple[str, ...] = ()
    code_file: str | None = None
    # Those of its variants that are not in the matrix.
    unlisted: tuple[dict[str, str], ...] = ()
    # For a merged group: plans what takes its place if it is declined. It is given the numbers of
    # the variants that seem to be why.
    plan_replacement: "Callable[[set[int]], Replacement] | None" = None
    # For a group that needs a spot check: plans, once, the plain compile of a variant that stands
    # for one of the group's compiles. It is given that compile and the variant's number.
    plan_witness: Callable[[CompileJob, int], Job] | None = None

    @property
    def trivial(self) -> bool:
        return not self._to_assemble()

    def _to_assemble(self) -> tuple[str, ...]:
        """The archs of the PTX that nothing has assembled on the way to a cubin."""
        makers = dict(zip(self.archs, self.needs, strict=True))
        return tuple(
            str(arch)
            for arch, maker in makers.items()
            if arch.kind == "compute"
            and not self.relocatable
            and not _same_code(maker, makers.get(Arch("sm", arch.number, arch.suffix)))
        )

    def key(self, known: Known) -> str:
        images = [known[job].digest for job in self.needs]
        settings = self.compress, self.ptxas_options, self.relocatable
        # Under the key without these lie fatbins whose PTX nobody has looked at.
        checks = (archs, bool(self.variants)) if (archs := self._to_assemble()) else ()
        return key_of(self.kind, self.identity(), self.archs, settings, images, *checks)

    def request(self, finished: Finished, view: View) -> Pack:
        images = zip(map(str, self.archs), map(finished.data, self.needs), strict=True)
        settings = self.compress, self.ptxas_options, self.relocatable
        return Pack(tuple(images), *settings, self._to_assemble(), is_merged=bool(self.variants))

    def estimate(self) -> Estimate:
        return _ASSEMBLING if self._to_assemble() else _ESTIMATE


def _same_code(ptx: Job, cubin: Job | None) -> bool:
    """Whether both compile the module's one source, or both link the same inputs."""
    if cubin is None or (ptx.kind, ptx.needs) != (cubin.kind, cubin.needs):
        return False
    return prebuilt_inputs(ptx) == prebuilt_inputs(cubin)


class Replacement(NamedTuple):
    # The variants that are now built one by one, because they may be why the group was declined.
    alone: list[PackJob]
    # The others, merged again if there are several.
    rest: list[PackJob]
