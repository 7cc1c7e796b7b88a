"""Give each warning of a merged compile to the variants that would draw it alone."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable

from msgspec.structs import replace

from batchjit_workers.cpp.text import WORD
from batchjit_workers.merge.declined import DeclinedThisGroup
from batchjit_workers.merge.homes import HERE
from batchjit_workers.merge.program import EXTERN_C
from batchjit_workers.merged_names import PREFIXED, variant_in, without_namespace
from batchjit_workers.protocol import Diagnostic

_TAG = re.compile(r"<variant (\d+)>")


def attributed(
    said: tuple[Diagnostic, ...],
    own_files: Container[str],
    varying: Iterable[str],
    count: int,
    tagged: Callable[[], tuple[Diagnostic, ...]],
) -> list[Diagnostic]:
    """`tagged` compiles again, with each variant's number in the names of its files."""
    found: list[Diagnostic] = []
    tagged = functools.cache(tagged)
    variants: list[int | None]
    for each, times in Counter(said).items():
        named, plain = variant_in(each.message + each.detail), _as_alone(each)
        if each.file not in own_files:
            # The compiler says it once, however many variants need that instantiation.
            instantiated = "detected during" in each.detail
            # Here a varying macro holds a trap. Alone, redefining it as it is draws no warning.
            about_a_trap = not {*WORD.findall(each.message)}.isdisjoint(varying)
            variants = [] if instantiated or about_a_trap else [named] * times
        elif named is not None:
            variants = [named] * times
        elif times == count:
            variants = [*range(count)]
        else:
            alike = (other for other in tagged() if _as_alone(other) == plain)
            variants = [int(n) for other in alike for n in _TAG.findall(other.file)]
        # ptxas names a kernel by its symbol, which is not the one that it has alone.
        # And a line that `homes.py` has rewritten is not quoted as it was written.
        is_changed = variant_in(plain.message) is not None or HERE in plain.detail
        if len(variants) != times or is_changed:
            raise DeclinedThisGroup(
                "merging could not give this warning to the right variants; fix or suppress it:"
                f" {plain.message}",
                each.file,
                each.line,
            )
        found += [replace(plain, variant=variant) for variant in variants]
    return found


def _as_alone(diagnostic: Diagnostic) -> Diagnostic:
    file, message, detail = (
        _TAG.sub("", without_namespace(text)).replace(EXTERN_C, 'extern "C"')
        for text in (diagnostic.file, diagnostic.message, diagnostic.detail)
    )
    detail = re.sub(rf"{PREFIXED}\((\w+)\)", r"\1", detail)
    return replace(diagnostic, file=file, message=message, detail=detail)
