"""Several inputs, linked into one arch's image by nvJitLink."""

import re

from batchjit.plan.jobs.base import Estimate, Finished, Job, Known, Prebuilt, key_of
from batchjit.plan.jobs.compile import CompileJob
from batchjit.text import MIB
from batchjit_workers.protocol import Link, LinkInput, View

_JOINING = Estimate(0.2, 256 * MIB)
# As much as a compile, until the module's first link tells the truth.
_GENERATING_CODE = Estimate(0.5, 768 * MIB)
_DROPPING = {
    "variables": re.compile("-variables-used|-optimize-unused-variables"),
    "kernels": re.compile("-kernels-used"),
}


class LinkJob(Job, eq=False, kw_only=True):
    kind = "link"
    inputs: tuple[CompileJob | Prebuilt, ...]
    options: tuple[str, ...]
    # The digests of the files that the options name.
    files: tuple[str | None, ...]

    def _options(self, known: Known) -> tuple[str, ...]:
        """Options that drop what device code does not use must spare what `kernels` lists."""
        kinds = [kind for kind, drops in _DROPPING.items() if any(map(drops.match, self.options))]
        listed = self._listed_symbols(known) or () if kinds else ()
        return (*self.options, *(f"-{kind}-used={symbol}" for kind in kinds for symbol in listed))

    def _listed_symbols(self, known: Known) -> tuple[str, ...] | None:
        """None if there is no C++ source to say which symbols the listed names stand for."""
        lowered = [known[job].contents.lowered for job in self.needs]
        return tuple(symbol for each in lowered for symbol in each.values()) if lowered else None

    def key(self, known: Known) -> str:
        inputs = [
            (each.name, each.kind, each.digest)
            if isinstance(each, Prebuilt)
            else (each.recipe.source, each.recipe.output, known[each].digest)
            for each in self.inputs
        ]
        listed = self._listed_symbols(known)
        options = (*self._options(known), *self.files)
        kind = "optional link" if self.module.settings.optional else self.kind
        return key_of(kind, self.identity(), str(self.arch), options, inputs, listed)

    def request(self, finished: Finished, view: View) -> Link:
        def given(each: CompileJob | Prebuilt) -> LinkInput:
            if isinstance(each, Prebuilt):
                return LinkInput(each.name, each.kind, each.data)
            spills = finished.known[each].contents.spills
            return LinkInput(each.recipe.source, each.recipe.output, finished.data(each), spills)

        listed = self._listed_symbols(finished.known)
        options = self._options(finished.known)
        recipes = (job.recipe for job in self.needs if job.recipe and job.recipe.optional)
        members = tuple(member for recipe in recipes for member in recipe.members)
        return Link(tuple(map(given, self.inputs)), str(self.arch), options, listed, members)

    def estimate(self) -> Estimate:
        only_cubins = all(
            (each.kind if isinstance(each, Prebuilt) else each.recipe.output) == "cubin"
            for each in self.inputs
        )
        return _JOINING if only_cubins else _GENERATING_CODE


def prebuilt_inputs(job: Job) -> tuple[Prebuilt, ...]:
    inputs = job.inputs if isinstance(job, LinkJob) else ()
    return tuple(each for each in inputs if isinstance(each, Prebuilt))
