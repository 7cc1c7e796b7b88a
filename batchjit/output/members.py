"""Split what a merged image holds into what each of its variants would hold alone."""

from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from batchjit.cache.results import Results
from batchjit.output import parameters
from batchjit.plan.jobs.base import Job
from batchjit.plan.jobs.compile import first_compile, listed_symbols
from batchjit_workers.merged_names import split_member_key, without_namespace
from batchjit_workers.protocol import Contents, Parameter

T = TypeVar("T")


class Held(NamedTuple):
    contents: Contents
    # The symbol of each name in `kernels`.
    listed: dict[str, str]
    parameters: dict[str, tuple[Parameter, ...]]


def held_by(maker: Job, results: Results, count: int) -> list[Held]:
    """For each of the `count` variants that an image serves."""
    contents = results.known[maker].contents
    whole = Held(contents, listed_symbols(maker, results.known), parameters.of(maker, results))
    if not maker.variants:
        return [whole]
    listed: list[dict[str, str]] = [{} for _ in range(count)]
    for key, symbol in whole.listed.items():
        number, expression = split_member_key(key)
        listed[number][expression] = symbol
    compiled = results.known[first_compile(maker)].contents
    whole = whole._replace(contents=replace(contents, kernels=contents.kernels | compiled.c_names))
    return [_part(whole, own, symbols) for own, symbols in zip(listed, compiled.held, strict=True)]


def _part(whole: Held, listed: dict[str, str], symbols: tuple[str, ...]) -> Held:
    def only(table: dict[str, T]) -> dict[str, T]:
        return {symbol: table[symbol] for symbol in symbols if symbol in table}

    contents = whole.contents
    kernels = {symbol: without_namespace(text) for symbol, text in only(contents.kernels).items()}
    taken = {
        symbol: tuple(
            replace(each, type=each.type and without_namespace(each.type)) for each in own
        )
        for symbol, own in only(whole.parameters).items()
    }
    return Held(replace(contents, kernels=kernels), listed, taken)
