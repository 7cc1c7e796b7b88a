"""Write the merged program, with the checks that the preprocessor and the compiler make for us.

A *guard* is an `#error` under a condition that means the split was wrong:

    #ifdef batchjit_had_TILE    // a shared header defines the macro that the source is about to
    #error batchjit declines: ...
    #endif

*Probes* and *tripwires* are declarations that compile only if merging changes no call.
"""

import re
from collections.abc import Container, Iterable

from batchjit_workers import trap
from batchjit_workers.merge.declarations import Declarations, Name
from batchjit_workers.merge.split import Own, Split
from batchjit_workers.protocol import PREFIXED, Member, member_key, namespace_of

DECLINE_PREFIX = "batchjit declines: "
END = 'static_assert(1, "batchjit: end of a variant");'
# As long as `extern "C"`, so that columns and quoted lines stay as they are.
EXTERN_C = "batchjit_C"
# With a macro's name: defined if that macro was, above the first variant.
_HAD = "batchjit_had_"
_LINKAGE = re.compile(r'\bextern\s*"C"')


# NVIDIA's compilers optimize a kernel in another way if its symbol has this word in it. A C++
# symbol spells the parameters' types, so there a C kernel stays one, and gets a prefix instead.
CUTLASS_MARK = "cutlass"
_C_KERNEL = re.compile(
    r'\bextern "C"\s+(?:(?:__global__|void|__launch_bounds__\s*\([^;{]*?\))\s+)++(\w+)\s*\('
)


def _at(file: str, line: int) -> str:
    name = file.encode(errors="surrogateescape").decode("latin-1")
    return '#line {} "{}"\n'.format(line, re.sub(r'(["\\])', r"\\\1", name))


def _fails(condition: str, reason: str, file: str, line: int) -> str:
    return f"{condition}\n{_at(file, line)}#error {DECLINE_PREFIX}{reason}\n#endif\n"


def _with_cpp_linkage(own: Own, prefixed: Container[str]) -> str:
    """C names ignore namespaces, so every variant's kernel would have the same one."""
    text, code = own.piece.text, own.piece.code
    for found in _C_KERNEL.finditer(text):
        if found[1] in prefixed and code.startswith("extern", found.start()):
            before, after = (
                own._replace(piece=own.piece._replace(text=text[part], code=code[part]))
                for part in (slice(found.start()), slice(found.end(1), None))
            )
            kernel = f"{text[found.start() : found.start(1)]}{PREFIXED}({found[1]})"
            return _with_cpp_linkage(before, ()) + kernel + _with_cpp_linkage(after, prefixed)

    def replaced(found: re.Match[str]) -> str:
        if not code.startswith("extern", found.start()):
            return found[0]
        joined = re.match(r"[\w$]", text[found.end() :])
        return EXTERN_C + found[0][len("extern ") : -len('"C"')] + (" " if joined else "")

    return _LINKAGE.sub(replaced, text)


def _kernels_to_prefix(split: Split) -> set[str]:
    """The C kernels that stay C, because a C++ symbol might have `CUTLASS_MARK` in it."""
    code = "".join(own.piece.code for own in split.own)
    uses_cutlass = any(CUTLASS_MARK in each for each in (split.head, code, *split.asked_for()))
    # These two would show the prefix.
    if not uses_cutlass or re.search("__func__|__FUNCTION__", code):
        return set()
    kernels = (name for own in split.own for name in _C_KERNEL.findall(own.piece.text))
    # Only the definition is renamed, so the name must stand nowhere else.
    return {
        name for name in kernels if len(re.findall(rf"(?<![\w.>:]){name}\b(?!\s*::)", code)) == 1
    }


class Program:
    def __init__(self, split: Split, members: tuple[Member, ...], varying: list[str]) -> None:
        self._prefixed = _kernels_to_prefix(split) - set(varying)
        self.split, self._members, self._varying = split, members, varying
        self.sometimes_defined = {
            name for name in varying if not all(name in dict(each.macros) for each in members)
        }
        # The macros that the own text defines or undefines.
        changes = (own.piece for own in split.own if own.piece.word in ("define", "undef"))
        self._macros = sorted({name for piece in changes for name in piece.words()[:1]})

    def expressions(self) -> dict[str, str]:
        """For each name to ask the compiler for: the variant's number, and what it listed."""
        return {
            f"{namespace_of(number)}::batchjit_listed_{place}": member_key(number, expression)
            for number, member in enumerate(self._members)
            for place, expression in enumerate(member.expressions)
        }

    def own_text(self, tag: str = "") -> str:
        """`tag` is added to the file names, to tell whose a warning is."""
        parts = []
        for own in self.split.own:
            file, piece, _ = own
            name = "".join(piece.words()[:1])
            if piece.word in ("define", "undef") and name not in self.sometimes_defined:
                in_matrix = any(name in dict(member.macros) for member in self._members)
                by = "the matrix" if in_matrix else "a shared header or an option"
                reason = f"{by} defines {name} too; put this under #ifndef {name}, or delete it"
                parts.append(_fails(f"#ifdef {_HAD}{name}", reason, file, piece.line))
            parts += [_at(file + tag, piece.line), _with_cpp_linkage(own, self._prefixed), "\n\n"]
        return "".join(parts)

    def text(self, *, before: str = "", after: str = "", tagged: bool = False) -> bytes:
        """`before` and `after` stand around all the variants."""
        parts = [self.split.head, *self._moved(), f'#define {EXTERN_C} extern "C++"\n']
        parts += [f"#ifdef {name}\n#define {_HAD}{name}\n#endif\n" for name in self._macros]
        parts += [
            _fails(f"#ifdef {guard}", f"the guard {guard} is defined already", "<guard>", 1)
            for guard in sorted(self.split.include_guards)
        ]
        parts.append(before)
        own = self.own_text()
        for number, member in enumerate(self._members):
            body = self.own_text(f"<variant {number}>") if tagged else own
            parts += self._variant(namespace_of(number), member, body)
        return "".join([*parts, after]).encode("latin-1")

    def _variant(self, namespace: str, member: Member, body: str) -> Iterable[str]:
        values = dict(member.macros)
        for name in self._varying:
            if name not in self.sometimes_defined:
                yield trap.release(name, values[name])
                continue
            yield f"#undef {name}\n"
            if name in values:
                yield f"#define {name} {values[name]}\n"
        yield f"#undef {PREFIXED}\n#define {PREFIXED}(x) {namespace}##x\n"
        yield f"#pragma nv_diagnostic push\nnamespace {namespace} {{\n"
        yield body
        # A listed kernel is named inside the namespace, where it means what it means alone.
        yield f"{END}\n{_at('__nv_name_map', 1)}"
        for place, expression in enumerate(member.expressions):
            spelled = expression.encode().decode("latin-1")
            spelled = f"{PREFIXED}({spelled})" if spelled in self._prefixed else spelled
            yield f"constexpr auto batchjit_listed_{place} = {spelled};\n"
        yield "}\n#pragma nv_diagnostic pop\n"
        # The next variant must not see this one's macros.
        yield from (f"#ifndef {_HAD}{name}\n#undef {name}\n#endif\n" for name in self._macros)

    def _moved(self) -> Iterable[str]:
        """A header that is moved up must not meet the text that it passes, through any macro."""
        for number, moved in enumerate(self.split.moved):
            passed = self.split.own[: moved.passed]
            words = sorted({word for own in passed for word in own.piece.words()} - {"defined"})
            was = f"batchjit_was{number}_"
            yield from (f"#ifdef {word}\n#define {was}{word}\n#endif\n" for word in words)
            # What that text defines is trapped, however the header might come to expand it.
            early = sorted(self.split.defined_before(moved) - set(self._varying))
            yield from (f"#ifndef {name}\n#define {name} {trap.TRAP}\n#endif\n" for name in early)
            yield _at(moved.file, moved.line) + moved.text
            yield from (f"#ifndef {was}{name}\n#undef {name}\n#endif\n" for name in early)
            for word in words:
                reason = f"this header defines {word}, which stands above it; include it first"
                condition = f"#if defined({word}) != defined({was}{word})"
                yield _fails(condition, reason, moved.file, moved.line)


def name_probes(declared: Declarations) -> str:
    """Text that compiles only if no header has any of these names where the variant could see it.

    A class template can share its name with nothing else, so declaring one fails if the name is
    global, and using it fails if a using-directive brings in another.
    """
    parts, uses = ["struct batchjit_tag;\n"], []
    for name in declared.names.values():
        word, at = name.text, _probe_at(name)
        parts.append(f"#undef {word}\n{at}")
        # An alias hides nothing that it could overload, and may repeat a header's own.
        if name.kind == "type alias":
            parts.append(f"using {word} = {namespace_of(name.variant)}::{word};\n")
        elif name.kind == "namespace alias":
            parts.append(f"namespace {word} = {namespace_of(name.variant)}::{word};\n")
        else:
            parts.append(f"template <batchjit_tag*> struct {word};\n")
            uses.append(f"{at}using batchjit_is_{word} = {word}<nullptr>;\n")
    parts.append(f"namespace batchjit_probe {{\n{_at('<using>', 1)}")
    parts += [f"using namespace {each};\n" for each in declared.used()]
    return "".join([*parts, *uses, "}\n"])


def tripwires(names: list[Name], renamed: Iterable[str]) -> str:
    """Global functions that fail the compile if a call so much as considers them.

    Alone, the variant's function would be global, and a header's template could find it.
    """
    # The condition is never true, but is tested only when the template is instantiated.
    parts = [
        "template <class... A> struct batchjit_trip {"
        f' static_assert(sizeof...(A) > 999, "{DECLINE_PREFIX}"); using type = void; }};\n'
    ]
    for name in names:
        parts.append(
            f"{_probe_at(name)}template <class... T, class... A>"
            f" __host__ __device__ typename batchjit_trip<A...>::type {name.text}(A&&...);\n"
        )
    # The variant's own calls would consider them too.
    return "".join([*parts, *(f"#define {each} batchjit_own_{each}\n" for each in renamed)])


def _probe_at(name: Name) -> str:
    return _at(f"<name {name.text}>", 1)
