"""Check the merged program's PTX for anything through which its variants could meet."""

import re

from batchjit_workers.images import contents, flow
from batchjit_workers.images.outline import Ptx
from batchjit_workers.images.ptx import directive, variables
from batchjit_workers.images.symbols import readable
from batchjit_workers.link import linker
from batchjit_workers.merge.declarations import IS_CONSTANT
from batchjit_workers.merge.declined import Declined, DeclinedThisGroup
from batchjit_workers.merge.program import CUTLASS_MARK
from batchjit_workers.merged_names import variant_in, without_namespace

_FUNCTION = re.compile(r"^(?:\.(?:visible|weak) )?\.func\s+(?:\([^)]*\)\s*)?([\w$]+)", re.MULTILINE)
_COMPILERS_ROUTINE = re.compile(r"\$|__internal_|__nv_(?!static)")


def check(data: bytes, whole: Ptx, *, optimized: bool, has_own_text: bool) -> None:
    ptx, target = whole.code, directive(data, "target")
    if not target:
        raise Declined("the compiler gave no PTX to check")
    if ".callprototype" in ptx or ".calltargets" in ptx:
        raise Declined(
            "it calls through a function pointer or a virtual function, so each kernel would get"
            " the registers of all variants",
            locate_by=r"\bvirtual\b|\(\s*\*+\s*\w*(?:\[\w*\])?\s*\)\s*\(",
        )
    for symbol, space, _ in variables(ptx):
        if space == "const" and variant_in(symbol) is not None:
            raise Declined(f"`{shown(symbol)}` {IS_CONSTANT}", locate_by="__constant__")
    if text := next(whole.shown_namespaces(), None):
        raise Declined(
            f"its code holds the text `{text}`, which shows the variant's namespace",
            locate_by="__PRETTY_FUNCTION__|__func__|__FUNCTION__",
        )
    if optimized:
        for symbol in dict.fromkeys(_FUNCTION.findall(ptx)):
            _check_function(ptx, symbol, has_own_text)
    if undefined := linker.undefined_in(data, target.replace("sm_", "compute_")):
        symbol = undefined[0]
        raise Declined(
            f"`{shown(symbol)}` is declared but not defined", locate_by=name_pattern(symbol)
        )


def _check_function(ptx: str, symbol: str, has_own_text: bool) -> None:
    """The optimizer fits a function to the constants that all its callers give it."""
    if variant_in(symbol) is not None:
        return
    if not _COMPILERS_ROUTINE.match(symbol):
        raise Declined(
            f"`{shown(symbol)}` is not inlined, so one copy would be optimized for all"
            f" variants; make it __forceinline__{_or_move_it(has_own_text)}",
            locate_by=name_pattern(symbol),
        )
    if flow.gets_mixed_constants(ptx, symbol):
        raise DeclinedThisGroup(
            f"its variants give the compiler's `{symbol}` other constants, for which each alone"
            " gets a copy of its own",
            locate_by=r"\bpow\b",
        )


def check_not_shared(writable: list[str], *, has_own_text: bool) -> None:
    if writable:
        symbol = writable[0]
        raise Declined(
            f"the variants would share the variable `{shown(symbol)}`; make it const"
            + _or_move_it(has_own_text),
            locate_by=name_pattern(symbol),
        )


def _or_move_it(has_own_text: bool) -> str:
    """Variants that differ only in their kernels share the source too."""
    return ", or define it in the source" if has_own_text else ""


def check_symbols(data: bytes, were_c: set[tuple[int, str]]) -> None:
    for symbol in contents.of_ptx(data, ()).kernels:
        if CUTLASS_MARK not in symbol:
            continue
        for _, name in were_c:
            if f"_{len(name)}{name}E" in symbol and CUTLASS_MARK not in name:
                raise Declined(
                    f"with `{CUTLASS_MARK}` in its symbol, `{name}` would be optimized in another"
                    ' way; write `extern "C" __global__ void` just before its name',
                    locate_by=rf"\b{name}\s*\(",
                )


def shown(symbol: str) -> str:
    return without_namespace(readable(symbol))


def name_pattern(symbol: str) -> str:
    """A pattern for a symbol's own name, without its scopes and its arguments."""
    text, brackets = shown(symbol), 1
    while brackets:
        text, brackets = re.subn(r"\([^()]*\)|<[^<>]*>", "", text)
    return rf"\b{re.escape(re.split('[: ]', text.strip())[-1])}\b"
