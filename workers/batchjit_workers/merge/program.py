"""Write the merged program, with the checks that the preprocessor and the compiler make for us.

A *guard* is an `#error` under a condition that means the split was wrong:

    #ifdef batchjit_had_TILE    // a shared header defines the macro that the source is about to
    #error batchjit declines: ...
    #endif

*Probes* and *tripwires* are declarations that compile only if merging changes no call.
"""

import contextlib
import functools
import re
from collections.abc import Container, Iterable

from batchjit_workers import trap
from batchjit_workers.cpp.text import WORD
from batchjit_workers.merge.branches import Branches
from batchjit_workers.merge.declarations import Declarations, Name
from batchjit_workers.merge.declined import DECLINE_PREFIX, Declined
from batchjit_workers.merge.homes import HERE, Home, Homes, opens, spelled
from batchjit_workers.merge.macros import Macros
from batchjit_workers.merge.split import Own, Split
from batchjit_workers.merged_names import PREFIXED, member_key, namespace_of
from batchjit_workers.protocol import Member

START = 'static_assert(1, "batchjit: start of a variant");'
END = 'static_assert(1, "batchjit: end of a variant");'
# As long as `extern "C"`, so that columns and quoted lines stay as they are.
EXTERN_C = "batchjit_C"
# With a macro's name: defined if that macro was, above the first variant.
_HAD = "batchjit_had_"
_COUNTER_BEFORE = "#ifdef __COUNTER__\nconstexpr int batchjit_counter = __COUNTER__;\n#endif\n"
_COUNTER_AFTER = (
    "#ifdef __COUNTER__\nstatic_assert(__COUNTER__ <= batchjit_counter + 1,"
    f' "{DECLINE_PREFIX}__COUNTER__");\n#endif\n'
)
_PROBES, _USES = "batchjit_probe", "batchjit_uses"
_NO_MACROS = {*WORD.findall("defined and or not xor bitand bitor compl and_eq or_eq xor_eq not_eq")}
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
        is_shared = functools.partial(opens, headers=split.shared_texts())
        self._homes = Homes(split.own, functools.cache(is_shared))
        # The best knowledge so far of what the own text declares.
        self.declared = self._guess()
        self.split, self._members, self._varying = split, members, varying
        self.sometimes_defined = {
            name for name in varying if not all(name in dict(each.macros) for each in members)
        }
        # The macros that the own text defines or undefines.
        changes = (own.piece for own in split.own if own.piece.word in ("define", "undef"))
        self._macros = sorted({name for piece in changes for name in piece.words()[:1]})
        self.branches = Branches(split.own)

    def _guess(self) -> Declarations:
        """From the text as it is written, for lack of the compiler's expansion."""
        guessed = Declarations()
        code = "".join(own.piece.text for own in self._homes.own if own.piece.is_code)
        code = _LINKAGE.sub('extern "C++"', code)
        with contextlib.suppress(Declined):
            # `add` closes the brace.
            guessed.add(f"namespace {HERE} {{{code}".replace(HERE, namespace_of(0)), "")
        return guessed

    def _qualified(self, text: str) -> str:
        names = (name.text for name in self.declared.names.values() if name.home)
        return self._homes.qualified(text, names)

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
        for number, own in enumerate(self._homes.own):
            file, piece, _ = own
            parts.append(self.branches.mark(number))
            name = "".join(piece.words()[:1])
            if piece.word in ("define", "undef") and name not in self.sometimes_defined:
                in_matrix = any(name in dict(member.macros) for member in self._members)
                by = "the matrix" if in_matrix else "a shared header or an option"
                reason = f"{by} defines {name} too; put this under #ifndef {name}, or delete it"
                parts.append(_fails(f"#ifdef {_HAD}{name}", reason, file, piece.line))
            text = self._qualified(_with_cpp_linkage(own, self._prefixed))
            parts += [_at(file + tag, piece.line), text, "\n\n"]
        return "".join(parts)

    def shared_text(self) -> str:
        return "".join([self.split.head, *self._moved()])

    def text(
        self,
        *,
        before: str = "",
        before_each: str = "",
        after: str = "",
        tagged: bool = False,
        listing: bool = True,
    ) -> bytes:
        """`before` and `after` stand around all the variants. `listing` names their `kernels`."""
        parts = [self.shared_text(), _COUNTER_BEFORE, f'#define {EXTERN_C} extern "C++"\n']
        parts += [f"#ifdef {name}\n#define {_HAD}{name}\n#endif\n" for name in self._macros]
        parts += [
            _fails(f"#ifdef {guard}", f"the guard {guard} is defined already", "<guard>", 1)
            for guard in sorted(self.split.include_guards)
        ]
        parts.append(before)
        own = self.own_text()
        for number, member in enumerate(self._members):
            body = self.own_text(f"<variant {number}>") if tagged else own
            member = member if listing else Member(member.macros, ())
            parts += self._variant(namespace_of(number), member, before_each, body)
        return "".join([*parts, _COUNTER_AFTER, after]).encode("latin-1")

    def _variant(self, namespace: str, member: Member, before: str, body: str) -> Iterable[str]:
        values = dict(member.macros)
        for name in self._varying:
            if name not in self.sometimes_defined:
                yield trap.set_value(name, values[name])
                continue
            yield f"#undef {name}\n"
            if name in values:
                yield f"#define {name} {values[name]}\n"
        yield f"#undef {PREFIXED}\n#define {PREFIXED}(x) {namespace}##x\n"
        yield f"#undef {HERE}\n#define {HERE} {namespace}\n{self._homes.preamble()}{before}"
        yield f"#pragma nv_diagnostic push\n{START}\nnamespace {namespace} {{\n"
        yield body
        # A listed kernel is named inside the namespace, where it means what it means alone.
        yield f"{END}\n{_at('__nv_name_map', 1)}"
        for place, expression in enumerate(member.expressions):
            name = self._qualified(expression.encode().decode("latin-1"))
            name = f"{PREFIXED}({name})" if name in self._prefixed else name
            yield f"constexpr auto batchjit_listed_{place} = {name};\n"
        yield "}\n#pragma nv_diagnostic pop\n"
        yield from self.branches.report(namespace)
        # The next variant must not see this one's macros.
        yield from (f"#ifndef {_HAD}{name}\n#undef {name}\n#endif\n" for name in self._macros)

    def macros(self, *, with_own: bool) -> Macros:
        """The user's, from above the own text or from that too."""
        split = self.split
        own = [each.piece.text for each in split.own if with_own and not each.piece.is_code]
        values = (f"{name} {value}" for member in self._members for name, value in member.macros)
        return Macros([split.head, *split.shared_texts(), *own], [*split.defines, *values])

    @functools.cached_property
    def _macros_above(self) -> Macros:
        return self.macros(with_own=False)

    def _moved(self) -> Iterable[str]:
        """A header that is moved up must not meet the text that it passes, through any macro."""
        for number, moved in enumerate(self.split.moved):
            passed = [own.piece for own in self.split.own[: moved.passed]]
            spelled_out = {word for each in passed if each.word != "error" for word in each.words()}
            tested = {
                word for each in passed if each.word in ("if", "elif") for word in each.words()
            }
            words = sorted((spelled_out | self._macros_above.reached_from(tested)) - _NO_MACROS)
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
    global, and using it fails if a using-directive or one of the variant's homes has another.
    """
    parts = ["struct batchjit_tag;\n", _at("<using>", 1)]
    for home, used in declared.used():
        # It may be one of the variant's inner namespaces, which the headers need not have.
        if used.split("::")[0] in declared.namespaces:
            parts.append(f"namespace {used} {{}}\n")
        # A directive's name is looked up from its own home.
        parts.append(f"namespace {spelled(home, _USES)} {{ using namespace {used}; }}\n")
    seen = {*(spelled(home, _USES) for home, _ in declared.used()), *map("::".join, declared.homes)}
    parts += [f"namespace {_PROBES} {{ using namespace ::{each}; }}\n" for each in sorted(seen)]
    parts.append(f"namespace {_PROBES} {{}}\n")
    uses = []
    for name in declared.names.values():
        word, at = name.text, _probe_at(name)
        parts.append(f"#undef {word}\n{at}")
        # An alias hides nothing that it could overload, and may repeat a header's own.
        if name.kind in ("type alias", "namespace alias"):
            parts += _alias_probes(name)
        else:
            parts.append(f"template <batchjit_tag*> struct {word};\n")
            uses.append(f"{at}using batchjit_is_{word} = {word}<nullptr>;\n")
    return "".join([*parts, f"namespace {_PROBES} {{\n", *uses, "}\n"])


def _alias_probes(name: Name) -> Iterable[str]:
    """The variants' aliases may differ from each other, so only the first is declared globally.

    Each is also brought there by a directive, which is ambiguous if a header's is another.
    """
    word, keyword = name.text, "using" if name.kind == "type alias" else "namespace"
    aliases = [f"{keyword} {word} = ::{namespace_of(each)}::{word};" for each in name.variants]
    for number, alias in enumerate(aliases):
        apart = f"batchjit_alias{number}_{word}"
        yield f"namespace {apart} {{ {alias} }} namespace {apart}_ {{ using namespace {apart};"
        yield f" using namespace {_PROBES}; {keyword} batchjit_is = {word}; }} "
    yield f"{aliases[0]}\n"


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
        # An ellipsis takes any arguments, also those like `{1, 2}` from which nothing is deduced.
        wire = (
            "template <class... A>"
            f" __host__ __device__ typename ::batchjit_trip<A...>::type {name.text}(...);"
        )
        wire = f"namespace {'::'.join(name.home)} {{ {wire} }}" if name.home else wire
        parts.append(f"{_probe_at(name)}{wire}\n")
    # The variant's own calls would consider them too.
    return "".join([*parts, *(f"#define {each} batchjit_own_{each}\n" for each in renamed)])


def using_declarations(functions: Iterable[tuple[Home, str]]) -> str:
    """For the top of a variant. They let its types lead to these functions, as they do alone."""
    return "".join(
        f"{_at(using_place(home, name), 1)}"
        f"namespace {spelled(home)} {{ using ::{spelled(home, name)}; }}\n"
        for home, name in functions
    )


def using_place(home: Home, name: str) -> str:
    return f"<using {spelled(home, name)}>"


def _probe_at(name: Name) -> str:
    return _at(f"<name {name.text}>", 1)
