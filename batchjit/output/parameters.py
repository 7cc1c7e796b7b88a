"""The parameters of an image's kernels, with the types that its sources declare."""

import functools

from msgspec.structs import replace

from batchjit.cache.results import Results
from batchjit.plan.jobs.base import Job
from batchjit_workers.images import parameters
from batchjit_workers.protocol import Parameter

BySymbol = dict[str, tuple[Parameter, ...]]


def of(maker: Job, results: Results) -> BySymbol:
    contents = results.known[maker].contents
    found = contents.parameters
    if found is None:
        found = _learned(maker, results)
    # A link's result cannot hold these: `int*` and `float*` may compile to the same input.
    sources = [results.known[job].contents.declared for job in maker.needs] or [contents.declared]
    typed: BySymbol = {}
    for declared in sources:
        for symbol, types in declared.items():
            if symbol in found and len(types) == len(found[symbol]):
                own = _typed(found[symbol], types)
                # Sources that disagree tell nothing.
                typed[symbol] = own if typed.get(symbol, own) == own else found[symbol]
    return found | typed


# Most variants of a module have the same parameters.
@functools.lru_cache(maxsize=256)
def _typed(parameters: tuple[Parameter, ...], types: tuple[str, ...]) -> tuple[Parameter, ...]:
    return tuple(replace(each, type=kind) for each, kind in zip(parameters, types, strict=True))


def _learned(maker: Job, results: Results) -> BySymbol:
    """For a cached result of the first release, read them from its image, and keep them."""
    result = results.known[maker]
    if not result.contents.kernels or (maker.arch and maker.arch.kind == "lto"):
        return {}
    if not results.hold(maker):
        # The image has been evicted, and is not needed: the fatbin is in place.
        results.known[maker] = result
        return {}
    data = results.data(maker)
    found = parameters.of_image(data, result.contents.kernels)
    contents = replace(result.contents, parameters=found)
    results.adopt(maker, replace(result, contents=contents), data, keep=True)
    return found
