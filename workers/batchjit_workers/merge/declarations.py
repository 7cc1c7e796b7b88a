"""List what a variant's own text declares outside functions and classes.

The text is the compiler's own expansion, so no macro hides anything. Only the usual forms of
declaration are understood, and any other is declined.

Merging moves that text from the global namespace into one of its own. A name that it declares then
hides a header's global name, where alone it would have overloaded it:

    __device__ int twice(int);      // in a header
    __device__ float twice(float);  // in the source: alone an overload, and merged the only `twice`

So every such name must be known, for `program.name_probes` to ask whether a header has it too.
"""

import itertools
import re
from typing import Literal, NamedTuple

from batchjit_workers.cpp import tokens
from batchjit_workers.cpp.text import WORD
from batchjit_workers.cpp.tokens import CLOSERS, Token, has_attribute
from batchjit_workers.merge import overloads
from batchjit_workers.merge.declined import Declined
from batchjit_workers.merge.homes import Home
from batchjit_workers.merged_names import namespace_of, variant_in
from batchjit_workers.pch import listing

_MARKER = re.compile(r'^#(?:line)? (\d+)(?: "(.*)")?.*\n', re.MULTILINE)
_CLASS_KEYS = ("struct", "class", "union", "enum")
_KEYWORDS = frozenset(
    WORD.findall(
        "auto bool char class const consteval constexpr constinit double enum extern final float"
        " inline int long short signed static struct typedef typename union unsigned void volatile"
        " template true false nullptr operator"
    )
)
_BEFORE_AN_EXPRESSION = ("return", "else", "do", "case", "sizeof", "not", "and", "or")
_SHOW_THE_NAMESPACE = (
    "__PRETTY_FUNCTION__",
    "__builtin_FUNCTION",
    "typeid",
    "source_location",
    "__func__",
    "__FUNCTION__",
)
# The most tokens from `namespace` to its brace, and from `struct` to the colon before its bases.
_NAMESPACE_HEAD, _CLASS_HEAD = 8, 12
IS_CONSTANT = "is __constant__, and one module has 64 kB for all"
_UNCLEAR = "batchjit cannot tell what this declares; simplify it, say with a `using` for its type"
_MACRO_BRACE = "a macro opens or closes a namespace that a shared header has too; spell it out"

# A header could call a function by its name, but never a kernel. An alias of a type or of a
# namespace may repeat one of the headers'.
Kind = Literal["function", "type alias", "namespace alias", "other"]
# Where a statement stands. In a named namespace of the variant's own, only a function matters.
Scope = Literal["outermost", "named"]


class Name(NamedTuple):
    text: str
    kind: Kind
    # Those that declare it.
    variants: tuple[int, ...]
    home: Home
    file: str
    line: int


class Declarations:
    """What is added is kept, even if a later statement is declined."""

    def __init__(self) -> None:
        self.names: dict[str, Name] = {}
        # The functions that gain an overload after a template may have called them.
        self.late: set[str] = set()
        # The names that stand after a `.`, a `->` or a `::` somewhere.
        self.qualified: set[str] = set()
        # A function that is called through each scope: {"lib": "f", "": "g"} for `lib::f(::g())`.
        self.called_through: dict[str, str] = {}
        # The functions that were `extern "C"`, and now have a C++ symbol, each with its variant.
        self.were_c: set[tuple[int, str]] = set()
        # What a using-declaration names in a function.
        self.used_locally: set[str] = set()
        # Those that stand before template arguments.
        self.given_arguments: set[str] = set()
        # The homes in which it has an anonymous namespace.
        self.anonymous: set[Home] = set()
        self.defines_types = False
        # Whether one of those types might convert to a built-in one, or to a header's.
        self.converts = False
        # The headers' namespaces that the text adds to, and the words that stand in each.
        self.homes: set[Home] = set()
        self.words: dict[Home, set[str]] = {}
        # The namespaces that a using-directive names anywhere, in order, each with its home.
        self._used: dict[tuple[Home, str], None] = {}
        # The variant's own, at any depth.
        self.namespaces: set[str] = set()

    def used(self) -> list[tuple[Home, str]]:
        """What each using-directive names, unless that is surely the variant's own."""
        return [
            (home, each)
            for home, each in self._used
            if variant_in(each) is None
            and not ((first := each.split("::")[0]) in self.namespaces and first in self.names)
        ]

    def add(self, text: str, file: str, variant: int = 0) -> None:
        """Read one variant's text, from the opening of its namespace. It starts in `file`."""
        self._text, self._file, self._variant = text, file, variant
        self._aliases: dict[str, str] = {}
        # By name: the offset of each call or declaration that could be in a template.
        self._calls: dict[str, list[int]] = {}
        # What a using-declaration names inside a function or a class.
        self._local_usings: list[Token] = []
        self._c_functions: set[str] = set()
        # Each declaration of an outermost function: its name, and all but its body.
        self._functions: list[tuple[Token, str]] = []
        self._home: Home = ()
        # Each named namespace, with its body.
        self._nested: list[tuple[str, tuple[Token, ...], Home]] = []
        # The body of each of its namespaces, named or not.
        self._bodies: list[tuple[Token, ...]] = []
        # The outermost statements that name one of those.
        self._qualified: list[tuple[Token, ...]] = []
        if (position := listing.unknown_pragma(text)) is not None:
            reason = "this pragma could reach the next variant; move it to a shared header"
            raise self._declined(reason, position)
        generic = re.search(r"\b(?:template|auto)\b", text)
        self._first_template = generic.start() if generic else len(text)
        try:
            tree = tokens.tree(text + "}")
        except tokens.Unbalanced as bracket:
            raise self._declined("this bracket has no partner", bracket.offset) from None
        parts = list(map(self._part, tokens.statements(tree)))
        for self._home, body in parts:
            self._anywhere(body)
        for self._home, body in parts:
            self._scope(body, "outermost")
        for name, body, home in self._nested:
            self._home = home
            # `using namespace a;` makes the names in `a` visible as if they were outermost.
            brought_out = any(name in each.split("::") for _, each in self._used)
            self._scope(body, "outermost" if brought_out else "named")
        self.used_locally.update(each.text for each in self._local_usings)
        self.late |= overloads.late(self._functions, self._calls)
        if hiding := overloads.hiding(
            self._functions, self._bodies, self._qualified, self._local_usings
        ):
            reason = f"this `{hiding.text}` hides the source's outer one; rename one"
            raise self._declined(reason, hiding.offset)

    def _part(self, statement: list[Token]) -> tuple[Home, tuple[Token, ...]]:
        """Its home and its body, for `namespace lib::batchjit_v0_ { ... }`."""
        words = [each.text for each in statement]
        if words[0] != "namespace" or words[-2:] != [namespace_of(self._variant), "{"]:
            raise self._declined(_MACRO_BRACE, statement[0].offset)
        home = tuple(words[1:-2:2])
        self.homes.update(home[: length + 1] for length in range(len(home)))
        return home, statement[-1].inner

    def _place(self, offset: int) -> tuple[str, int]:
        file, line, start = self._file, 1, 0
        for marker in _MARKER.finditer(self._text, 0, offset):
            file, line, start = marker[2] or file, int(marker[1]), marker.end()
        return file, line + self._text.count("\n", start, offset)

    def _declined(self, reason: str, offset: int) -> Declined:
        return Declined(reason, *self._place(offset))

    def _anywhere(self, group: tuple[Token, ...], call: str = "", local: bool = False) -> None:
        """Find what matters at any depth. `call` is the name before these tokens' bracket."""
        texts = [each.text for each in group] + [";", ";"]
        for number, token in enumerate(group):
            word, before, after = token.text, texts[number - 1], texts[number + 1]
            self.words.setdefault(self._home, set()).add(word)
            if word in CLOSERS:
                # Each lambda has a type of its own.
                self.defines_types |= tokens.may_be_a_lambda(before, token)
                head = texts[max(number - _NAMESPACE_HEAD, 0) : number]
                # `namespace a {` and `extern "C" {` are the only brackets with nothing local.
                stays_outer = word == "{" and ("namespace" in head or before.startswith('"'))
                self._anywhere(token.inner, before, local or not stays_outer)
            elif word in ("namespace", "extern"):
                statement = group[number + 1 : texts.index(";", number)]
                if before == "using":
                    self._used[self._home, self._resolved(statement)] = None
                elif word == "namespace" and texts[number + 2] == "=":
                    self._aliases[after] = self._resolved(statement[2:])
                elif word == "extern" and local:
                    self._local_extern(token, statement)
            elif word == "using" and local and after != "namespace":
                self._local_usings += tokens.used_names(group[number : texts.index(";", number)])
            elif word[0] == '"' and "assert" not in call and self._is_rewritten(token):
                raise self._declined(
                    "this text would show how merging rewrites a name", token.offset
                )
            elif word == "friend":
                self._friend(next(tokens.statements(group[number:])))
            # The code shows what becomes of a text that goes to one of those two.
            elif word in _SHOW_THE_NAMESPACE and not (
                re.search("assert|printf$", call) and after in ",;" and before != "sizeof"
            ):
                raise self._declined(f"{word} would show the variant's namespace", token.offset)
            elif word in _CLASS_KEYS and not (word == "class" and before in "<,"):
                self.defines_types = True
                has_bases = ":" in texts[number : number + _CLASS_HEAD]
                self.converts |= word == "enum" or has_bases
            elif before in (".", "->", "::"):
                self.qualified.add(word)
                if before == "::" and after[0] in "(<":
                    scope = texts[number - 2]
                    is_name = WORD.fullmatch(scope) and scope not in _BEFORE_AN_EXPRESSION
                    self.called_through.setdefault(scope if is_name else "", word)
            elif after[0] in "(<" and token.offset > self._first_template:
                self._calls.setdefault(word, []).append(token.offset)
                self.given_arguments.update([word] if after[0] == "<" else ())
            # A conversion function, such as `operator int`.
            self.converts |= word == "operator" and bool(WORD.fullmatch(after))

    def _local_extern(self, keyword: Token, statement: tuple[Token, ...]) -> None:
        """It declares a name in the namespace around its function."""
        if not has_attribute(statement, "shared"):
            reason = "an extern inside a function may name a header's; delete it"
            raise self._declined(reason, keyword.offset)
        kept = [*tokens.without_templates(list(statement)), Token(",", 0)]
        for name, after in itertools.pairwise(kept):
            if after.text in "[," and WORD.fullmatch(name.text):
                self._declare(name, "other")

    def _is_rewritten(self, literal: Token) -> bool:
        """`#x` in a macro makes a literal of whatever stands in its argument."""
        return "batchjit_" in self._text[literal.offset : literal.offset + len(literal.text)]

    def _friend(self, statement: list[Token]) -> None:
        """`friend int f(A);` and `friend struct B;` declare a name in the namespace around them."""
        kept = tokens.without_templates(statement)
        words = [each.text for each in kept]
        end = words.index("(") if "(" in words else len(words)
        is_declaration = end < len(words) or words[-2:-1] in (["struct"], ["class"], ["union"])
        if is_declaration and "operator" not in words and words[end - 2] != "::":
            self._declare(kept[end - 1], "other")

    def _resolved(self, path: tuple[Token, ...]) -> str:
        first, separator, rest = "".join(t.text for t in path).removeprefix("::").partition("::")
        return self._aliases.get(first, first) + separator + rest

    def _scope(self, group: tuple[Token, ...], scope: Scope, *, in_c: bool = False) -> None:
        for statement in tokens.statements(group):
            words = [each.text for each in statement]
            words = words[1:] if words[:2] == ["inline", "namespace"] else words
            first, last = statement[0], statement[-1]
            is_c = words[0] == "extern" and words[1:2] != [] and words[1].startswith('"')
            # `extern "C"` has become `extern "C++"`, which must not allow or rename anything.
            is_prefixed = any(variant_in(each) is not None for each in words)
            if is_c and self._text.startswith('"C"', statement[1].offset) and not is_prefixed:
                reason = '`extern "C"` comes from a macro in the options; write it in the source'
                raise self._declined(reason, first.offset)
            if is_c and self._is_in_a_namespace(first):
                raise self._declined(
                    '`extern "C"` stands in a namespace; move it out', first.offset
                )
            if (in_c or is_c) and {"namespace", "template"} & {*words[:3]}:
                raise self._declined('this stands in `extern "C"`; move it out', first.offset)
            if is_c and words[2:] == ["{"]:
                self._scope(last.inner, scope, in_c=True)
            elif words[0] == "namespace" and last.text == "{":
                # ["a", "b"] for `namespace a::b {`.
                path, is_inline = words[1:-1:2], first.text == "inline"
                if {*words[2:-1:2]} - {"::"} or not all(map(WORD.fullmatch, path)):
                    raise self._declined(_UNCLEAR, first.offset)
                if any(variant_in(each) is not None for each in path):
                    raise self._declined(_MACRO_BRACE, first.offset)
                self._bodies.append(last.inner)
                self.anonymous.update(() if path else [self._home])
                if path and scope == "outermost":
                    self._declare(statement[2 if is_inline else 1], "other")
                if path and not is_inline:
                    self.namespaces.update(path)
                    self._nested.append((words[-2], last.inner, self._home))
                    self._nested += [(each, (), self._home) for each in path[:-1]]
                else:
                    self._scope(last.inner, scope)
            elif scope == "outermost":
                if not self.namespaces.isdisjoint(words):
                    self._qualified.append(tuple(statement))
                self._declaration(statement, is_c=is_c or in_c)
            elif self.defines_types:
                self._function_in_a_namespace(statement)

    def _is_in_a_namespace(self, token: Token) -> bool:
        bodies = filter(None, self._bodies)
        return any(body[0].offset <= token.offset <= body[-1].offset for body in bodies)

    def _function_in_a_namespace(self, statement: list[Token]) -> None:
        """It hides a header's global function, which only argument-dependent lookup finds then.

            struct Mine {};
            namespace a { void f(Mine, long); void g() { f(Mine(), 0); } }

        Alone, `Mine` is global, so the call also finds a header's `template <class T> f(T, int)`.
        """
        kept = tokens.without_templates(statement)
        words = [each.text for each in kept]
        end = words.index("(") if "(" in words else 0
        if end > 1 and not {"=", "operator", "{"} & {*words[:end]} and words[end - 2] != "::":
            self._declare(kept[end - 1], "other")

    def _declaration(self, statement: list[Token], *, is_c: bool) -> None:
        first, last = statement[0], statement[-1]
        kept = tokens.without_templates(statement)
        words = [each.text for each in kept]
        # `template void f<int>();`, which declares nothing new.
        instantiates = "template" in words[:2] and "<" not in (each.text for each in statement[:3])
        if instantiates or first.text == "static_assert" or words[:2] == ["using", "namespace"]:
            return
        if first.text == "namespace" and statement[1:]:
            return self._declare(statement[1], "namespace alias")
        if "operator" in words:
            at = words.index("operator")
            if words[at - 1] == "::" and words[0] != "using":
                return
            raise self._declined(
                "a free operator would hide the headers' own; make it a member or a friend, or"
                " move it to a header that depends on no matrix macro",
                kept[at].offset,
            )
        end = next((n for n, word in enumerate(words) if word in "({=["), len(words))
        if {"<", "< ", ">", "template"} & {*words[:end]}:
            raise self._declined(_UNCLEAR, first.offset)
        is_alias = first.text in ("using", "typedef")
        if words[:1] == ["using"] and "enum" not in words:
            if "=" in words:
                return self._declare(kept[1], "type alias" if is_alias else "other")
            for token in tokens.used_names(kept):
                self._declare(token, "function", head=tokens.head_of(statement))
            return None
        key = next((n for n, word in enumerate(words) if word in _CLASS_KEYS), len(words))
        has_body, has_bases = words[end : end + 1] == ["{"], ":" in words
        # `struct A`, `enum class B` or `struct A a`.
        is_short = len(words) - key <= 3
        if key < end and (has_body or has_bases or is_short):
            kept = self._class(kept[key:], end - key)
            if len(kept) < 2:
                return
        kind: Kind = "type alias" if is_alias else "other"
        name = self._declarators(kept, kind, statement)
        if name and has_attribute(statement[:-1], "constant"):
            raise self._declined(f"`{name}` {IS_CONSTANT}", first.offset)
        if name and is_c and last.text == "{":
            if name in self._c_functions:
                raise self._declined(f'`{name}` is overloaded in `extern "C"`', first.offset)
            self._c_functions.add(name)
        if name and is_c:
            self.were_c.add((self._variant, name))

    def _class(self, kept: list[Token], body: int) -> list[Token]:
        """Declare a class or an enum, and return a stand-in for it with what follows."""
        head = kept[1:body]
        scoped = kept[0].text != "enum" or (head and head[0].text in _CLASS_KEYS)
        name = next((each for each in head if each.text not in _KEYWORDS), None)
        if name and name.text != ":":
            self._declare(name, "other")
        elif kept[0].text == "union" and len(kept) == body + 1:
            raise self._declined(_UNCLEAR, kept[0].offset)
        if kept[body:] and not scoped:
            for before, item in itertools.pairwise((Token(",", 0), *kept[body].inner)):
                if before.text == "," and WORD.fullmatch(item.text):
                    self._declare(item, "other")
        if kept[body:]:
            return [kept[0], *kept[body + 1 :]]
        return [kept[0], *head[1:]] if len(head) == 2 and head[0] is name else []

    def _declarators(self, kept: list[Token], kind: Kind, statement: list[Token]) -> str | None:
        """Declare each name in the statement, and return the first."""
        words = [each.text for each in kept] + [";", ";"]
        end = next(n for n, word in enumerate(words) if word in ("(", "[", "=", "{", ",", ";"))
        # A deduction guide: `Box(int) -> Box<int>`.
        is_guide = words[:end] in ([words[0]], ["explicit", words[1]]) and words[end + 1] == "->"
        is_qualified = "::" in words[max(end - 2, 0) : end]
        is_destructor = words[end - 2 : end - 1] == ["~"]
        inner = kept[end].inner if words[end] == "(" else ()
        # The name is inside the brackets: `int (*p)[4]`, or `lib::T (f)(int)`.
        bracketed = (inner and inner[0].text in "*&") or words[end : end + 2] == ["(", "("]
        if (is_guide or is_qualified or is_destructor) and not bracketed:
            # A part of the variant's own class or namespace. Any other is an error when merged.
            return None
        name = words[end - 1]
        if end < 2 or name in _KEYWORDS or not WORD.fullmatch(name) or bracketed:
            raise self._declined(_UNCLEAR, kept[min(end, len(kept) - 1)].offset if kept else 0)
        if words[end] == "(":
            is_kernel = has_attribute(statement[:-1], "global")
            kind = "other" if is_kernel or name == "main" else "function"
        head = tokens.head_of(statement)
        self._declare(kept[end - 1], kind, head=head)
        for number in range(end, len(kept)):
            if words[number] == ",":
                rest = (each for each in kept[number + 1 :] if each.text not in ("*", "&", "const"))
                if (another := next(rest, None)) and WORD.fullmatch(another.text):
                    self._declare(another, "function" if "(" in words else "other", head=head)
        return name

    def _declare(self, token: Token, kind: Kind, *, head: str = "") -> None:
        """A function's `head` tells another overload from the same one again."""
        word, home = token.text, self._home
        if word in _KEYWORDS or variant_in(word) is not None:
            return
        if kind == "function":
            self._functions.append((token, head))
        # Only a global alias can be checked against the header's that it repeats.
        kind = "other" if home and kind != "function" else kind
        known = self.names.get(word) or Name(word, kind, (), home, *self._place(token.offset))
        if known.home != home:
            reason = (
                f"the source has a `{word}` in two namespaces that a header has too; rename one"
            )
            raise self._declined(reason, token.offset)
        if kind != known.kind:
            kind = "function" if "function" in (kind, known.kind) else "other"
        variants = tuple(dict.fromkeys((*known.variants, self._variant)))
        self.names[word] = known._replace(kind=kind, variants=variants)
