"""Check the merged program's PTX for anything through which its variants could meet."""

import re
from collections import Counter
from collections.abc import Callable

from batchjit_workers.images import contents
from batchjit_workers.images.ptx import directive, variables
from batchjit_workers.images.symbols import demangle, is_template_instance
from batchjit_workers.link import linker
from batchjit_workers.merge.declarations import IS_CONSTANT
from batchjit_workers.merge.declined import Declined, DeclinedThisGroup
from batchjit_workers.merge.program import CUTLASS_MARK
from batchjit_workers.protocol import variant_in, without_namespace

_FUNCTION = re.compile(r"^(?:\.(?:visible|weak) )?\.func\s+(?:\([^)]*\)\s*)?([\w$]+)", re.MULTILINE)
_SYMBOL = re.compile(r"[ \[({]([A-Za-z_][\w$]*)")
_DYNAMIC_SHARED = re.compile(r"^\.extern \.shared \.align (\d+) \S+ ([\w$]+)", re.MULTILINE)
# Literals, tables and routines that the compiler makes, which nothing can change.
_COMPILERS_OWN = re.compile(r"\$|__cudart_|__unnamed_|__const|__T\d|__internal_|__nv_(?!static)")


def check(
    data: bytes, listed: set[str], is_constant: Callable[[str], bool], *, optimized: bool
) -> None:
    """`is_constant` says whether the user's text declares a name only as a constant."""
    ptx, target = data.decode("latin-1"), directive(data, "target")
    if not target:
        raise Declined("the compiler gave no PTX to check")
    if ".callprototype" in ptx or ".calltargets" in ptx:
        raise Declined(
            "it calls through a function pointer or a virtual function, so each kernel would get"
            " the registers of all variants",
            locate_by=r"\bvirtual\b|\(\s*\*+\s*\w*(?:\[\w*\])?\s*\)\s*\(",
        )
    # CUB's headers alone bring a thousand variables that no code uses.
    mentions = Counter(_SYMBOL.findall(ptx))
    for symbol, space, _, may_be_empty in variables(ptx):
        # An empty object, such as `cuda::std::ignore`, has an address and nothing else.
        is_tag = may_be_empty and ("_INTERNAL_" in symbol or "4cuda" in symbol)
        if is_tag or _COMPILERS_OWN.match(symbol):
            continue
        own = variant_in(symbol) is not None
        if own and space == "const":
            raise Declined(f"`{_shown(symbol)}` {IS_CONSTANT}", locate_by="__constant__")
        if own or (symbol not in listed and mentions[symbol] < 2):
            continue
        if space == "const" or symbol in listed or not is_constant(_name_pattern(symbol)):
            raise Declined(
                f"the variants would share the variable `{_shown(symbol)}`; make it const, or"
                " define it in the source",
                locate_by=_name_pattern(symbol),
            )
    for symbol in _FUNCTION.findall(ptx) if optimized else ():
        if variant_in(symbol) is None and not _COMPILERS_OWN.match(symbol):
            raise Declined(
                f"`{_shown(symbol)}` is not inlined, so one copy would be optimized for all"
                " variants; make it __forceinline__, or define it in the source",
                locate_by=_name_pattern(symbol),
            )
    _check_dynamic_shared(ptx)
    for symbol in linker.undefined_in(data, target.replace("sm_", "compute_"))[:1]:
        raise Declined(
            f"`{_shown(symbol)}` is declared but not defined", locate_by=_name_pattern(symbol)
        )


def check_owners(data: bytes, listed: set[str]) -> None:
    """A header's kernel template that a variant's launch instantiates bears no sign of which."""
    for symbol, signature in contents.of_ptx(data, ()).kernels.items():
        unowned = (
            variant_in(symbol) is None and symbol not in listed and is_template_instance(signature)
        )
        if unowned and "EmptyKernel<void>" not in signature:
            raise Declined(
                f"nothing shows which variants instantiate `{_shown(symbol)}`; list it in"
                " `kernels`, or define the template in the source",
                locate_by=_name_pattern(symbol),
            )


def check_symbols(data: bytes, were_c: set[str]) -> None:
    for symbol in contents.of_ptx(data, ()).kernels:
        for name in were_c if CUTLASS_MARK in symbol else ():
            if f"_{len(name)}{name}E" in symbol and CUTLASS_MARK not in name:
                raise Declined(
                    f"with `{CUTLASS_MARK}` in its symbol, `{name}` would be optimized in another"
                    ' way; write `extern "C" __global__ void` just before its name',
                    locate_by=rf"\b{name}\s*\(",
                )


def _check_dynamic_shared(ptx: str) -> None:
    """One such array in a module pads the static shared memory of all its kernels."""
    arrays = _DYNAMIC_SHARED.findall(ptx)
    if not arrays:
        return
    uses = re.compile(rf"(?:{'|'.join(re.escape(name) for _, name in arrays)})\b(?!\[\];)")
    dynamic, static = set(), set()
    for kernel, body in re.findall(r"\.entry ([\w$]+)([^\n]*\n(?:[^}\n][^\n]*\n|\n)*)", ptx):
        owner = kernel if variant_in(kernel) is None else variant_in(kernel)
        dynamic |= {owner} if uses.search(body) else set()
        static |= {owner} if ".shared" in body else set()
    if static - dynamic or len({alignment for alignment, _ in arrays}) > 1:
        raise DeclinedThisGroup(
            "its variants' `extern __shared__` arrays differ in alignment, or only some use one",
            locate_by=r"\bextern\s+__shared__",
        )


def _shown(symbol: str) -> str:
    return re.sub(r"\b_INTERNAL_\w+::", "", without_namespace(demangle(symbol)))


def _name_pattern(symbol: str) -> str:
    """A pattern for a symbol's own name, without its scopes and its arguments."""
    text, brackets = _shown(symbol), 1
    while brackets:
        text, brackets = re.subn(r"\([^()]*\)|<[^<>]*>", "", text)
    return rf"\b{re.escape(re.split('[: ]', text.strip())[-1])}\b"
