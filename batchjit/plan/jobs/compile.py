"""One source, variant and arch, compiled by NVRTC."""

from batchjit.plan.jobs.base import Estimate, Finished, Job, Known, Recipe, Result, key_of
from batchjit.text import MIB
from batchjit.toolchain.compatibility import Version, ptx_written_by
from batchjit.toolchain.installation import Toolchain
from batchjit_workers.files import digest
from batchjit_workers.protocol import Compile, Diagnostic, View

# Room for a CUTLASS kernel, until the source's first compile tells the truth.
_WITH_HEADERS = Estimate(1.0, 768 * MIB)
_WITHOUT_HEADERS = Estimate(0.05, 160 * MIB)


class CompileJob(Job, eq=False, kw_only=True):
    kind = "compile"
    recipe: Recipe
    text: bytes
    _key: str = ""

    def key(self, known: Known) -> str:
        self._key = self._key or key_of(self.kind, self.recipe.with_compiler(self.identity()))
        return self._key

    def request(self, finished: Finished, view: View) -> Compile:
        recipe = self.recipe
        # With one seed for all, two sources' anonymous namespaces would get the same name.
        # The arch is left out, so that a kernel has one symbol in all its images.
        defines = [option for option in recipe.options if option.startswith("-D")]
        seed = digest(repr((recipe.source, recipe.macros, defines)).encode())
        return Compile(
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
            blame=recipe.optional,
        )

    def estimate(self) -> Estimate:
        return self._scaled(_WITH_HEADERS if b"include" in self.text else _WITHOUT_HEADERS)

    def _scaled(self, alone: Estimate) -> Estimate:
        """A merged variant adds only its own code generation."""
        count = len(self.variants)
        return Estimate(alone.seconds * (1 + count / 16), alone.memory + count * 4 * MIB)

    def trusts(self, result: Result) -> bool:
        # Before rules 1, a PCH could change the code, and LTO-IR named the scratch folder.
        through_pch = len(result.reads) > 1
        return result.rules >= 1 or not (through_pch or self.recipe.output == "ltoir")

    def travels(self) -> bool:
        # Debug info records this machine's paths.
        return self.recipe.folder is None

    def nvrtc_options(self) -> tuple[str, ...]:
        return self.recipe.options

    def listed(self, known: Known) -> dict[str, str]:
        return known[self].contents.lowered

    def compiler(self, toolchain: Toolchain) -> tuple[str, Version]:
        return "NVRTC", toolchain.abilities.nvrtc

    def ptx_version(self, toolchain: Toolchain) -> Version:
        return ptx_written_by(self.compiler(toolchain)[1])

    def hint(self, diagnostic: Diagnostic, toolchain: Toolchain) -> str | None:
        from batchjit.plan.jobs import hints

        return hints.for_compile(self.module, self.recipe, diagnostic, toolchain.installation)

    def buries_the_rest(self, diagnostic: Diagnostic) -> bool:
        from batchjit.plan.jobs import hints

        return hints.clashing_macro(self.recipe, diagnostic) is not None
