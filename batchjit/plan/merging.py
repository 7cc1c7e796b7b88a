"""Choose the groups of variants that `merge` compiles together, from the manifest alone.

Whether a group's text allows it is for the worker to say: see `batchjit_workers.merge`.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from batchjit.manifest.load import Module
from batchjit.plan.flags import Flags
from batchjit.plan.variants import Variant, link_kind
from batchjit_workers import trap
from batchjit_workers.arch import Arch

Macros = tuple[tuple[str, str], ...]
_NAMES_SYMBOLS = re.compile(r"--?(?:kernels|variables)-used")


class Wanted(NamedTuple):
    """One variant, with all that the planner has worked out for it."""

    variant: Variant
    # Its place in the index, and its fatbin's name when it has one of its own.
    place: int
    file: str
    names: list[str]
    macros: Macros
    listed: dict[str | None, tuple[str, ...]]


def obstacle(
    module: Module, every: list[Wanted], targets: tuple[Arch, ...], flags: Flags
) -> str | None:
    """Why the manifest itself rules merging out."""
    if len({tuple(each.names) for each in every}) == len(every):
        return "no source has more than one variant; give it a `matrix`, or set `merge = false`"
    if flags.relocatable or any(arch.kind == "lto" for arch in targets):
        return "another build will link its code by name, and merging changes the names"
    if option := next(filter(_NAMES_SYMBOLS.match, flags.link), None):
        return f"{option} chooses by name, and merging changes the names"
    if module.libraries or any(len(each.names) > 1 or link_kind(each.names[0]) for each in every):
        return "it links several inputs, and only a module of one C++ source is merged"
    differing = varying(every)
    for name, value in (macro for each in every for macro in each.macros):
        if name in differing and not trap.can_give(value):
            return f"the value {value} of {name} is not plain enough to put in a #define"
    return None


def varying(every: list[Wanted]) -> list[str]:
    common = set(every[0].macros).intersection(*(each.macros for each in every))
    return sorted(
        {name for each in every for name, value in each.macros if (name, value) not in common}
    )


def groups(every: list[Wanted], most: int) -> Iterator[list[Wanted]]:
    """As few as can be, of nearly one size, each from one source."""
    if most == 1:
        yield from ([each] for each in every)
        return
    by_source: dict[str, list[Wanted]] = {}
    for each in every:
        by_source.setdefault(each.names[0], []).append(each)
    for alike in by_source.values():
        count = math.ceil(len(alike) / most)
        for number in range(count):
            yield alike[len(alike) * number // count : len(alike) * (number + 1) // count]


def macros_above(group: list[Wanted], trapped: list[str]) -> Macros:
    """The macros in force above the group's first variant.

    Those that vary anywhere in the module are trapped, so that all its groups can share a PCH.
    If only N varies, they are `T=float, N=__batchjit_N, __batchjit_N=<trap>`. That is also how the
    worker learns which macros vary.
    """
    first = group[0].macros
    if all(each.macros == first for each in group):
        return first
    constant = [macro for macro in first if macro[0] not in trapped]
    return (*constant, *(macro for name in trapped for macro in trap.macros(name)))
