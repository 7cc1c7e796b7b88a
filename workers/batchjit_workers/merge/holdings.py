"""Say which of a merged image's kernels each variant would have alone.

One in a variant's namespace is that variant's, and a shared one that is no template is everyone's.
An instance of a shared template bears no sign of who asked for it: a variant's `kernels`, an
explicit instantiation, or code that takes its address.
"""

import re
from collections.abc import Callable, Iterable

from batchjit_workers.images import contents, ptx
from batchjit_workers.images.symbols import is_template_instance, leading_names, short_name
from batchjit_workers.merge.declarations import Declarations
from batchjit_workers.merge.declined import Declined
from batchjit_workers.merge.homes import spelled
from batchjit_workers.merge.image import name_pattern, shown
from batchjit_workers.merged_names import variant_in, without_namespace

# CUB's headers instantiate it, whatever includes them.
_CUBS = "EmptyKernel<void>"


def held(
    data: bytes,
    listed: list[set[str]],
    texts: Iterable[str],
    unasked: Callable[[], bytes],
    *,
    same_text: bool,
) -> tuple[tuple[str, ...], ...]:
    """`listed` has each variant's symbols, and `unasked` gives the PTX with no name listed."""
    code, texts = ptx.code(data), list(texts)
    kernels, by_any, by_all = (
        contents.kernels_of_ptx(code),
        set().union(*listed),
        set.intersection(*listed),
    )
    shared = [
        symbol
        for symbol, signature in kernels.items()
        if variant_in(symbol) is None and symbol not in by_all and _is_instance(symbol, signature)
    ]
    # A template whose name stands only where it is defined is instantiated only by `kernels`.
    only_listed = all(each in by_any and _mentions(each, texts) == 1 for each in shared)
    always = {} if only_listed else contents.kernels_of_ptx(ptx.code(unasked()))
    # The program itself takes the address of each listed kernel.
    uses = re.sub(r".*batchjit_listed_.*", "", code) if shared else ""
    for symbol in shared:
        is_taken = re.search(rf"[ {{(]{re.escape(symbol)}[;,)}}]", uses)
        # In one text for all, what is there without `kernels` is there for all.
        is_clear = same_text if symbol in always else symbol in by_any and not is_taken
        if not is_clear:
            raise Declined(
                f"nothing shows which variants instantiate `{shown(symbol)}`; list it in the"
                " `kernels` of all, or define the template in the source",
                locate_by=name_pattern(symbol),
            )
    for symbol, signature in kernels.items():
        if (
            symbol not in by_any
            and variant_in(short_name(without_namespace(signature))) is not None
        ):
            reason = "a kernel's symbol is too long to tell its name from; list it in `kernels`"
            raise Declined(reason, locate_by="__global__")
    asked_for = set(shared) - set(always)
    return tuple(
        tuple(
            symbol
            for symbol in kernels
            if symbol in own or (variant_in(symbol) in (None, number) and symbol not in asked_for)
        )
        for number, own in enumerate(listed)
    )


def _is_instance(symbol: str, signature: str) -> bool:
    # The demangler refuses a long symbol. There, `I` starts a template's arguments.
    is_long_one = signature == symbol and leading_names(symbol)[1].startswith("I")
    return is_long_one or (is_template_instance(signature) and _CUBS not in signature)


def _mentions(symbol: str, texts: list[str]) -> int:
    name = "".join(leading_names(symbol)[0][-1:])
    word = re.compile(rf"{re.escape(name)}(?<!\w{re.escape(name)})\b")
    return sum(len(word.findall(text)) for text in texts)


def c_names(signatures: dict[str, str], declared: Declarations) -> dict[str, str]:
    """The kernels that were `extern "C"` in a home, whose names alone have no namespace."""
    symbols: dict[tuple[int | None, str], list[str]] = {}
    for symbol, signature in signatures.items():
        key = variant_in(symbol), short_name(without_namespace(signature))
        symbols.setdefault(key, []).append(symbol)
    found: dict[str, str] = {}
    for variant, name in sorted(declared.were_c):
        home = declared.names[name].home if name in declared.names else ()
        namesakes = symbols.get((variant, spelled(home, name)), [])
        if len(namesakes) > 1:
            raise Declined(f'`{name}` is overloaded, and also `extern "C"`', locate_by=name)
        found |= dict.fromkeys(namesakes if home else (), name)
    return found
