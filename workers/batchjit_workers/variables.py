"""Ask the compiler which of a source's variables a program could change.

Merging must not make variants share such a variable, and `jit` must not give a kernel a copy of
one. PTX does not say what is const, but the code for a read does:

    __device__ const int a[4];    // ld.global.nc, which is only for what never changes
    __device__ int b[4];          // ld.global, as for a const object with a mutable member

So a *probe* is compiled for each: a kernel that reads it. A function's static variable has no name
out there, for the probe or for the host. It is fixed if the code does nothing but load from it.
"""

import re
from collections import Counter
from collections.abc import Callable, Container

from batchjit_workers.attempts import Attempts
from batchjit_workers.cpp.text import WORD
from batchjit_workers.images import flow, ptx
from batchjit_workers.images.symbols import readable, without_source

# Literals and tables that the compiler makes, which nothing can change.
COMPILERS_OWN = re.compile(r"\$str\b|\$.*\$|__cudart_|_ZT[VTIS]")
_SYMBOL = re.compile(r"[^\w$%.]([A-Za-z_$][\w$]*)")
# A function's static variable, a temporary that a reference holds, and the compiler's others.
_NAMELESS = re.compile(r"_ZZ|_ZGR|__unnamed_|__const_|__T\d|__internal_|__nv_")
# Each name has a prefix, since the source's macros are still in force.
_TRAITS = """
#line 1 "<probes>"
template <class batchjit_T> struct batchjit_is {
  enum { batchjit_empty = __is_empty(batchjit_T) && sizeof(batchjit_T) == 1, batchjit_const = 0 };
};
template <class batchjit_T> struct batchjit_is<const batchjit_T> : batchjit_is<batchjit_T> {
  enum { batchjit_const = 1 };
};
template <class batchjit_T>
struct batchjit_is<const volatile batchjit_T> : batchjit_is<batchjit_T> {};
template <class batchjit_T> struct batchjit_is<batchjit_T[]> : batchjit_is<batchjit_T*> {};
template <class batchjit_T>
struct batchjit_is<const batchjit_T[]> : batchjit_is<batchjit_T* const> {};
"""
_PROBE = """
extern "C" __global__ void batchjit_probe_{number}(char* batchjit_out, int batchjit_at) {{
  typedef batchjit_is<decltype({name})> batchjit_it;
  asm volatile("// empty %0 const %1"
               :: "n"((int)batchjit_it::batchjit_empty), "n"((int)batchjit_it::batchjit_const));
  *batchjit_out = ((const char*)__builtin_addressof({name}))[batchjit_at];
}}
"""
_ANSWER = re.compile(
    r"\.entry batchjit_probe_(?P<number>\d+)\(.*?// empty (?P<empty>\d) const (?P<const>\d)"
    r"(?P<rest>.*?)^\}",
    re.MULTILINE | re.DOTALL,
)


def writable(
    data: bytes,
    listed: Container[str],
    text: bytes,
    attempts: Attempts,
    among: Callable[[str], bool] = lambda symbol: True,
) -> list[str]:
    """The symbols of those in PTX that its code uses, or that are `listed`. In doubt, one is.

    `text` declares all that `among` lets through.
    """
    code = ptx.code(data)
    # CUB's headers alone bring a thousand variables that no code uses.
    mentions = Counter(_SYMBOL.findall(code))
    used = [
        each
        for each in ptx.variables(code, external=True)
        if (mentions[each.symbol] > 1 or each.symbol in listed)
        and among(each.symbol)
        and not COMPILERS_OWN.match(each.symbol)
        and not _is_a_functions_name(each.symbol, code)
    ]
    named = [each for each in used if not _NAMELESS.match(without_source(each.symbol))]
    fixed = _fixed(named, text, attempts) if named else set()
    fixed |= {
        each.symbol
        for each in used
        if each not in named and flow.uses(code, each.symbol) <= {flow.LOAD}
    }
    return [each.symbol for each in used if each.symbol not in fixed]


def _is_a_functions_name(symbol: str, code: str) -> bool:
    """The text of `__func__` is called what a reference's temporary is."""
    return symbol.startswith("__unnamed_") and f".align 1 .b8 {symbol}[" in code


def _fixed(variables: list[ptx.Variable], text: bytes, attempts: Attempts) -> set[str]:
    names = [readable(each.symbol) for each in variables]
    words = sorted({word for name in names for word in WORD.findall(name)})
    probes = [_TRAITS, *(f"#undef {word}\n" for word in words)]
    probes += [_PROBE.format(number=number, name=name) for number, name in enumerate(names)]
    found = set()
    for answer in _ANSWER.finditer(
        attempts.aside(text + "".join(probes).encode()).ptx.decode("latin-1")
    ):
        number = int(answer["number"])
        variable = variables[number]
        # An empty object, such as `cuda::std::ignore`, has an address and nothing else.
        is_fixed = answer["empty"] == "1" or "ld.global.nc" in answer["rest"]
        # For these two, every read looks the same.
        is_fixed |= answer["const"] == "1" and (variable.space == "const" or variable.is_external)
        if is_fixed and names.count(names[number]) == 1:
            found.add(variable.symbol)
    return found
