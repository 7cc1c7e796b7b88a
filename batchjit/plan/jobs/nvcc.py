"""One source, variant and arch, compiled by nvcc."""

import re

import msgspec

from batchjit.plan.jobs.base import Estimate, Finished, Trial
from batchjit.plan.jobs.compile import CompileJob
from batchjit.text import MIB
from batchjit.toolchain.compatibility import Version
from batchjit.toolchain.installation import IdentifiedNvcc, Toolchain
from batchjit_workers.protocol import CheckNvcc, Diagnostic, NvccCompile, View


class NvccJob(CompileJob, eq=False, kw_only=True):
    nvcc: IdentifiedNvcc

    def request(self, finished: Finished, view: View) -> NvccCompile:
        fields = msgspec.structs.asdict(super().request(finished, view))
        return NvccCompile(**fields, nvcc=self.nvcc.programs)

    def estimate(self) -> Estimate:
        # Every source gets the runtime's headers. Longer ones tend to take longer, so start first.
        return self._scaled(Estimate(1.0 + len(self.text) / 10_000, 768 * MIB))

    def measured_as(self) -> str:
        return f"nvcc {super().measured_as()}"

    def travels(self) -> bool:
        # A cluster's nodes have neither this host compiler nor its headers.
        return False

    def nvrtc_options(self) -> tuple[str, ...]:
        return ()

    def trial(self, toolchain: Toolchain) -> Trial:
        options = tuple(each for each in self.recipe.options if not re.match("-[DUI]", each))
        request = CheckNvcc(self.nvcc.programs, options, self.recipe.output)
        return Trial(request, request)

    def compiler(self, toolchain: Toolchain) -> tuple[str, Version]:
        return "nvcc", self.nvcc.version

    def hint(self, diagnostic: Diagnostic, toolchain: Toolchain) -> str | None:
        from batchjit.plan.jobs import nvcc_hints

        return nvcc_hints.for_compile(self.module, self.recipe, diagnostic, self.nvcc)

    def buries_the_rest(self, diagnostic: Diagnostic) -> bool:
        from batchjit.plan.jobs import nvcc_hints

        return nvcc_hints.clashing_macro(self.recipe, diagnostic, self.nvcc) is not None
