"""Check the merged program's PTX for anything through which its variants could meet."""

import re
from collections import Counter

from batchjit_workers import contents, linker
from batchjit_workers.merge.lexing import Declined
from batchjit_workers.protocol import variant_in, without_namespace

_VARIABLE = re.compile(
    r"^(?:\.(?:visible|weak|common) )?\.(global|const) [^;=\[]*?([\w$]+)\s*(\[1\];|[;=\[])",
    re.MULTILINE,
)
_FUNCTION = re.compile(r"^(?:\.(?:visible|weak) )?\.func\s+(?:\([^)]*\)\s*)?([\w$]+)", re.MULTILINE)
_SYMBOL = re.compile(r"[ \[({]([A-Za-z_][\w$]*)")
_DYNAMIC_SHARED = re.compile(r"^\.extern \.shared \.align (\d+)", re.MULTILINE)
# Literals, tables and routines that the compiler makes, which nothing can change.
_COMPILERS_OWN = re.compile(r"\$|__cudart_|__unnamed_|__const|__T\d|__internal_|__nv_(?!static)")


def check(data: bytes, arch: str, listed: set[str], *, optimized: bool) -> None:
    ptx = data.decode("latin-1")
    if ".callprototype" in ptx or ".calltargets" in ptx:
        raise Declined(
            "it calls through a function pointer or a virtual function, so each kernel would get"
            " the registers of all variants",
            sign=r"\bvirtual\b|\(\s*\*+\s*\w*(?:\[\w*\])?\s*\)\s*\(",
        )
    # CUB's headers alone bring a thousand variables that no code uses.
    mentions = Counter(_SYMBOL.findall(ptx))
    for space, symbol, shape in _VARIABLE.findall(ptx):
        # An empty object, such as `cuda::std::ignore`, has an address and nothing else.
        is_tag = shape == "[1];" and ("_INTERNAL_" in symbol or "4cuda" in symbol)
        if is_tag or _COMPILERS_OWN.match(symbol):
            continue
        own = variant_in(symbol) is not None
        if own and space == "const":
            raise Declined(
                f"`{_shown(symbol)}` is __constant__, and one module has 64 kB for all",
                sign="__constant__",
            )
        if not own and (symbol in listed or mentions[symbol] > 1):
            raise Declined(
                f"the variants would share the variable `{_shown(symbol)}`", sign=_name(symbol)
            )
    for symbol in _FUNCTION.findall(ptx) if optimized else ():
        if variant_in(symbol) is None and not _COMPILERS_OWN.match(symbol):
            raise Declined(
                f"`{_shown(symbol)}` is not inlined, so one copy would be optimized for all"
                " variants; make it __forceinline__, or define it in the source",
                sign=_name(symbol),
            )
    if len(set(_DYNAMIC_SHARED.findall(ptx))) > 1:
        raise Declined(
            "its `extern __shared__` arrays differ in alignment; give them one alignas",
            sign=r"\bextern\s+__shared__",
        )
    for symbol in linker.undefined_in(data, arch)[:1]:
        raise Declined(f"`{_shown(symbol)}` is declared but not defined", sign=_name(symbol))


def _shown(symbol: str) -> str:
    return re.sub(r"\b_INTERNAL_\w+::", "", without_namespace(contents.demangle(symbol)))


def _name(symbol: str) -> str:
    """A pattern for a symbol's own name, without its scopes and its arguments."""
    text, brackets = _shown(symbol), 1
    while brackets:
        text, brackets = re.subn(r"\([^()]*\)|<[^<>]*>", "", text)
    return rf"\b{re.escape(re.split('[: ]', text.strip())[-1])}\b"
