"""Read C++ symbols."""

import ctypes
import functools
import re

from batchjit_workers.libc import libc
from batchjit_workers.merged_names import without_namespace

# The second is how the compilers qualify what is static.
_PRIVATE = re.compile(r"\(anonymous namespace\)::|\b_INTERNAL_[0-9a-f]{8}_\w+::")


@functools.cache
def _demangler() -> "ctypes._NamedFuncPointer":
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    return function


def without_source(symbol: str) -> str:
    """Relocatable code puts a name for the source, and that name's length, before a static symbol.

    `__nv_static_4_k_cu__Z1fv` gives `_Z1fv`. The name may hold another function's symbol.
    """
    prefix = re.match(r"__nv_static_(\d+)_", symbol)
    return symbol[prefix.end() + int(prefix[1]) + 1 :] if prefix else symbol


def demangle(symbol: str) -> str:
    """It stays as it is if it is no C++ symbol, or has over 1,024 characters."""
    mangled = re.match(r"_Z\w+", without_source(symbol))
    address = mangled and _demangler()(mangled[0].encode(), None, None, None)
    if not address:
        return symbol
    text = ctypes.string_at(address).decode()
    libc.free(ctypes.c_void_p(address))
    return text


def leading_names(symbol: str) -> tuple[list[str], str]:
    """The names that it starts with, and the rest: `_ZN2ns1fEPi` gives `["ns", "f"], "EPi"`."""
    start = re.match(r"_ZZ?(?P<nested>N?)", symbol)
    if not start:
        return [], symbol
    names, rest = list[str](), symbol[start.end() :]
    # `L` marks a static name.
    while (start["nested"] or not names) and (length := re.match(r"L?(\d+)", rest)):
        end = length.end() + int(length[1])
        names.append(rest[length.end() : end])
        rest = rest[end:]
    return names, rest


def is_template_instance(signature: str) -> bool:
    """For a function's demangled symbol, such as `void scale<int>(int*)`."""
    return ">(" in signature


def _leading_name(symbol: str) -> str:
    """The demangler refuses a symbol of over 1,024 characters, as a CUTLASS parameter makes it."""
    parts, rest = leading_names(symbol)
    nested = symbol.startswith("_ZN")
    is_plain_function = parts and (rest[:1] == "E" if nested else rest[:1] not in "I")
    return without_namespace("::".join(parts)) if is_plain_function else symbol


def short_name(signature: str) -> str:
    """A demangled function without its return type and its parameters."""
    if not signature.endswith(")"):
        return _leading_name(signature)
    depth = 0
    for bracket in reversed(list(re.finditer("[()]", signature))):
        depth += 1 if bracket[0] == ")" else -1
        if not depth:
            break
    return _PRIVATE.sub("", signature[: bracket.start()].removeprefix("void "))


def readable(symbol: str) -> str:
    """As the source would spell it."""
    return _PRIVATE.sub("", demangle(without_source(symbol)))
