"""One source, variant and arch, compiled by NVRTC or by nvcc."""

import msgspec

from batchjit.plan.jobs.base import Estimate, Finished, Job, Known, Recipe, key_of
from batchjit.text import MIB
from batchjit.toolchain.compatibility import Version
from batchjit.toolchain.installation import Toolchain
from batchjit.toolchain.nvcc import IdentifiedNvcc
from batchjit_workers.files import digest
from batchjit_workers.protocol import Compile, Examine, NvccCompile, View

# Room for a CUTLASS kernel, until the source's first compile tells the truth.
_WITH_HEADERS = Estimate(1.0, 768 * MIB)
_WITHOUT_HEADERS = Estimate(0.05, 160 * MIB)
# A merged variant adds only its own code generation.
_SHARE_OF_A_VARIANT, _MEMORY_OF_A_VARIANT = 1 / 16, 4 * MIB
_NVCC_BYTES_A_SECOND = 10_000


class CompileJob(Job, eq=False, kw_only=True):
    kind = "compile"
    recipe: Recipe
    text: bytes
    # None for NVRTC.
    nvcc: IdentifiedNvcc | None = None
    _key: str = ""

    @property
    def is_spot_check(self) -> bool:
        # The other witnesses, those of `demand/variables.py`, belong to no group and have no scout.
        return self.is_witness and self.scout is not None

    def key(self, known: Known) -> str:
        self._key = self._key or key_of(self.kind, self.recipe.with_compiler(self.identity()))
        return self._key

    def request(self, finished: Finished, view: View) -> Compile:
        recipe = self.recipe
        # With one seed for all, two sources' anonymous namespaces would get the same name.
        # The arch is left out, so that a kernel has one symbol in all its images.
        defines = [option for option in recipe.options if option.startswith("-D")]
        seed = digest(repr((recipe.source, recipe.macros, defines)).encode())
        request = Compile(
            name=recipe.source,
            text=self.text,
            options=recipe.options,
            macros=recipe.macros,
            expressions=recipe.expressions,
            seed=int(seed[:8], 16),
            output=recipe.output,
            view=view,
            real_paths=recipe.folder is not None,
            stand_ins=recipe.stand_ins,
            list_ltoir_kernels=recipe.list_ltoir_kernels,
            members=recipe.members,
            name_suspects=recipe.optional,
            examine=recipe.examine,
            # Only so that it can use the PCH of its groups, which has that option.
            expand=self.is_spot_check,
        )
        if self.nvcc:
            return NvccCompile(**msgspec.structs.asdict(request), nvcc=self.nvcc.programs)
        return request

    def estimate(self) -> Estimate:
        seconds, memory = (
            _WITH_HEADERS if self.nvcc or b"include" in self.text else _WITHOUT_HEADERS
        )
        if self.nvcc:
            # Every source gets the runtime's headers. Longer ones tend to take longer still.
            seconds += len(self.text) / _NVCC_BYTES_A_SECOND
        count = len(self.variants)
        return Estimate(
            seconds * (1 + count * _SHARE_OF_A_VARIANT), memory + count * _MEMORY_OF_A_VARIANT
        )

    def examine(self, what: Examine) -> None:
        """Have it say that too, which makes it another job for the cache."""
        self.recipe, self._key = msgspec.structs.replace(self.recipe, examine=what), ""

    def compiler(self, toolchain: Toolchain) -> tuple[str, Version]:
        return ("nvcc", self.nvcc.version) if self.nvcc else ("NVRTC", toolchain.abilities.nvrtc)


def compiles_of(job: Job) -> list[CompileJob]:
    """The compiles that lead to a job, in the order of its archs and its sources."""
    if isinstance(job, CompileJob):
        return [job]
    return [compile for each in job.needs for compile in compiles_of(each)]


def first_compile(job: Job) -> CompileJob:
    return compiles_of(job)[0]


def listed_symbols(job: Job, known: Known) -> dict[str, str]:
    """The symbol of each name in `kernels` that the image of a compile or a link should hold."""
    compiles = job.needs or (job,)
    return {name: s for each in compiles for name, s in known[each].contents.lowered.items()}
