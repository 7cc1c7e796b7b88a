"""Split what a merged image holds into what each of its variants would hold alone."""

from collections import defaultdict
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from batchjit.cache.results import Results
from batchjit.output import parameters
from batchjit.plan.jobs.base import Job
from batchjit.plan.jobs.compile import listed_symbols
from batchjit_workers.images.symbols import is_template_instance
from batchjit_workers.protocol import (
    Contents,
    Parameter,
    split_member_key,
    variant_in,
    without_namespace,
)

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
    asked_for = set(whole.listed.values())
    symbols: dict[int | None, list[str]] = defaultdict(list)
    for symbol, signature in contents.kernels.items():
        # A header's kernel is every variant's, unless it exists only because one listed it.
        if symbol not in asked_for or not is_template_instance(signature):
            symbols[variant_in(symbol)].append(symbol)
    return [
        _part(whole, own, [*symbols[None], *symbols[number], *own.values()])
        for number, own in enumerate(listed)
    ]


def _part(whole: Held, listed: dict[str, str], symbols: list[str]) -> Held:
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
