"""Find the variables of an image that a program could change.

An image lists its variables, but does not say which are const. That is read from the text, and a
variable counts as changeable unless the text shows otherwise.
"""

import functools
import re
from collections.abc import Iterable, Iterator

from batchjit_workers.arch import Arch
from batchjit_workers.cpp.text import masked, statements, without_directives
from batchjit_workers.images import elf, ptx
from batchjit_workers.images.symbols import leading_names, without_source

_SECTIONS = (".nv.global", ".nv.constant3")
_TOOLKIT = ("cuda", "cub", "thrust", "std", "cooperative_groups", "nv")
_ATTRIBUTES = re.compile(r"\b(?:__align__|alignas)\s*\([^()]*\)")
_ON_DEVICE = re.compile(r"\b__(?:device|constant|managed)__\b")
_DEVICE_VARIABLE = re.compile(rf"{_ON_DEVICE.pattern}[^;{{}}()=\[]*\b(\w+)\s*[\[=;{{]")
_STATIC = re.compile(r"\bstatic\b")
_USE = re.compile(r"(?:\s*+\w++\s*+,)++\s*|\s*\w+ \* ")
_NAMESPACE = re.compile(r"\b(?:namespace\b[\w\s:]*|extern\s*)$")
_CLASS = re.compile(r"\b(?:struct|class|union)\b(?!.*\)[\w\s]*$)", re.DOTALL)
_STATEMENTS = ("return", "else", "do", "using", "typedef", "struct", "class", "namespace")


def changeable(images: Iterable[tuple[Arch, bytes]], texts: Iterable[bytes]) -> list[str]:
    """`texts` are the sources and their headers, less the toolkit's."""
    held = {pair for arch, data in images for pair in _symbols(arch, data)}
    symbols = [(without_source(symbol), size) for symbol, size in held if symbol[0] not in "$."]
    if not symbols:
        return []
    files = list(map(_code, texts))
    code, outer = ";".join(files), "".join(part for each in files for part in _outer(each))
    found = set()
    declarations = functools.cache(lambda text, name: list(_declarations(text, name)))
    # A project may have a namespace `cuda` of its own.
    on_device = set(_DEVICE_VARIABLE.findall(outer))
    for symbol, size in symbols:
        if _belongs_to_toolkit(symbol) and _leading(symbol)[-1] not in on_device:
            continue
        if name := next((n for n in _static_names(symbol) if declarations(code, n)), None):
            declared = [each for each in declarations(code, name) if _STATIC.search(each)]
        else:
            *scopes, name = (symbol[:3] != "_ZZ" and _leading(symbol)) or [symbol]
            declared = declarations(outer, name)
            # The empty tags that libraries declare through macros.
            if size == 1 and scopes:
                declared = [each for each in declared if _ON_DEVICE.search(each)] or ["const"]
        # The compiler's own tables.
        if name.startswith("__") and not declared:
            continue
        if not declared or not all(map(_is_const, declared)):
            found.add(name)
    return sorted(found)


def _symbols(arch: Arch, data: bytes) -> Iterator[tuple[str, int]]:
    if arch.kind == "compute":
        yield from ((each.symbol, each.size) for each in ptx.variables(ptx.code(data)) if each.size)
    elif arch.kind == "sm":
        cubin = elf.Elf(data)
        for each in cubin.symbols():
            has_room = each.defined and each.size and each.name
            if has_room and cubin.section_name(each.section).startswith(_SECTIONS):
                yield each.name, each.size


def _code(text: bytes) -> str:
    """Without comments, literals, directives and alignments."""
    code = without_directives(masked(text.decode(errors="replace")))
    return _ATTRIBUTES.sub(" ", code.replace('"', " "))


def _leading(symbol: str) -> list[str]:
    """The names that a symbol starts with, but for the namespaces that the compiler made up."""
    made_up = ("_INTERNAL", "_GLOBAL__N")
    return [name for name in leading_names(symbol)[0] if not name.startswith(made_up)]


def _belongs_to_toolkit(symbol: str) -> bool:
    names = _leading(symbol)
    return len(names) > 1 and names[0] in _TOOLKIT


def _static_names(symbol: str) -> Iterator[str]:
    """What a function's static variable, or a class template's static member, may be called.

    The name is the symbol's last, and other digits can look like its length.
    """
    if symbol.startswith("_ZZ"):
        end = r"(?:_+\d+_?)?"
    elif symbol.startswith("_ZN") and not symbol.endswith(f"{''.join(_leading(symbol)[-1:])}E"):
        end = "E"
    else:
        return
    for found in re.finditer(r"(?=(\d+)(\D\w*))", symbol):
        name, rest = found[2][: int(found[1])], found[2][int(found[1]) :]
        if len(name) == int(found[1]) and re.fullmatch(end, rest):
            yield name


def _outer(code: str) -> Iterator[str]:
    """The statements that can declare a global. A local or a field says nothing of its namesake."""
    scopes = ["namespace"]
    for statement, end in statements(code):
        scope = scopes[-1]
        if scope == "namespace" or (scope == "class" and _STATIC.search(statement)):
            yield statement + end
        if end == "}":
            del scopes[max(len(scopes) - 1, 1) :]
        elif end == "{" and _NAMESPACE.search(statement):
            scopes.append("namespace")
        elif end == "{":
            is_class = scope != "function" and _CLASS.search(statement)
            scopes.append("class" if is_class else "function")


def _declarations(code: str, name: str) -> Iterator[str]:
    """What stands before the name, in each statement that looks like a declaration of it."""
    for found in re.finditer(rf"{re.escape(name)}\s*[\[=;{{,(]", code):
        before = re.split(r"[;{}]", code[max(0, found.start() - 500) : found.start()])[-1]
        words = re.findall(r"\w+", before)
        is_typed = words and re.fullmatch(r"[\w\s:<>,.*&]*[\s*&>]", before)
        # A comparison, a template's argument, an item of a list, or a product.
        is_use = before.count("<") != before.count(">") or _USE.fullmatch(before)
        if is_typed and not is_use and (words[0] not in _STATEMENTS or _ON_DEVICE.search(before)):
            yield before


def _is_const(declaration: str) -> bool:
    # In `const int* p` and in `Box<const int> b`, what is const is not the variable.
    outer = re.sub(r"<.*>", " ", declaration, flags=re.DOTALL)
    return bool(re.search(r"\bconstexpr\b|\bconst\b[^*&]*$", outer))
