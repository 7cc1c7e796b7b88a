"""Check the shared headers' text for ways in which they could notice that variants are merged.

The subtle way is argument-dependent lookup (ADL). A template finds a function that is declared
after it, if that function is in the namespace of an argument's type:

    template <class T> void run(T t) { step(t); }    // in a header
    struct Mine {};  void step(Mine);                // in the source

That still works when merged, as `Mine` and `step` move together. It does not if only one of the two
is the source's: `could_call` looks for such a function, and `own_types.py` for the functions that
such a type leads to. Both only read text, and err on the side of finding too much. The compiler
then says which of their finds matter.
"""

import functools
import re
from collections.abc import Iterable

from batchjit_workers.cpp.text import masked, unqualified
from batchjit_workers.merge.declarations import Declarations, Name
from batchjit_workers.merge.declined import Declined
from batchjit_workers.merge.files import Files
from batchjit_workers.merge.split import PLACES, mentioned

# The language calls these without naming them.
_IMPLICIT = ("begin", "end", "get")
# With `defined` in a macro, a test could be of any name that pasting makes.
_COMPUTED_TEST = re.compile(r"#\s*define\b.*\bdefined\b|\bdefined\s*[,)]")
# How far to read back for the call that an argument belongs to.
_CALL_LENGTH = 2000
_HARMLESS_CALL = re.compile(r"(?:assert\w*|printf)\s*\((?:(?:[^;()]|\([^;()]*\))*(?:,|&&))?\s*\Z")
# An anonymous namespace comes with one.
_DIRECTIVE = re.compile(r"\busing\s+namespace\b|\bnamespace\s*\{")
_SHOWS_NAMES = re.compile("__PRETTY_FUNCTION__|__builtin_FUNCTION|source_location")


class Shared:
    """The headers that were read above the first variant."""

    def __init__(self, names: Iterable[str], files: Files, head: str) -> None:
        self.texts = {name: files.text(name) or "" for name in names}
        self.users = {n: text for n, text in self.texts.items() if not files.belongs_to_toolkit(n)}
        defines = (f"#define {each}\n" for each in files.given.defines)
        self._macros_above = "".join(defines) + head

    def check_blind_to(self, macros: set[str], built_in: str) -> None:
        """These macros are not defined above the first variant as they are for some of them."""
        if not macros:
            return
        for file, text in {**self.texts, "the compiler's own header": built_in}.items():
            if (name := mentioned(macros, text)) == "NDEBUG":
                raise Declined(
                    "the headers test NDEBUG; give each of its values a module or a profile"
                )
            if name:
                raise Declined(
                    f"{file} mentions {name}, which differs from variant to variant or is defined"
                    " below it; rename the macro, or give it a value in every variant",
                    locate_by=rf"#\s*(?:define|undef)\s+{name}\b",
                )
        for file, text in {**self.users, "`defines` or the source": self._macros_above}.items():
            if "defined" in text and _COMPUTED_TEST.search(masked(text)):
                raise Declined(
                    f"a macro in {file} expands to `defined`, so it could test {min(macros)};"
                    " give that a value in every variant"
                )

    def could_call(self, declared: Declarations) -> list[Name]:
        """The variant's functions that a template might find only because they are global."""
        found = []
        for name in declared.names.values():
            word = name.text
            if name.kind == "function" and (
                word in _IMPLICIT
                or word in declared.late
                or self._calls(word)
                or self._could_paste(word)
            ):
                # No tripwire takes every list of template arguments.
                if (word in declared.late and word in declared.given_arguments) or self._calls(
                    word, r"\s*<[^;{}]*>\s*\("
                ):
                    reason = f"a template could call `{word}`; rename the function"
                    raise Declined(reason, name.file, name.line)
                found.append(name)
        return found

    def _calls(self, name: str, after: str = "") -> bool:
        alone = rf"{unqualified(name)}\b"
        # A macro of the user's might put the brackets after it.
        users, toolkits = alone + after, alone + (after or r"\s*[(<]")
        return bool(re.search(users, self._macros_above)) or any(
            re.search(users if file in self.users else toolkits, text)
            for file, text in self.texts.items()
        )

    def _could_paste(self, name: str) -> bool:
        words = self._pastable
        return any(name[:cut] in words and name[cut:] in words for cut in range(1, len(name)))

    @functools.cached_property
    def _pastable(self) -> set[str]:
        texts = [*self.users.values(), self._macros_above]
        pastes = any("##" in text for text in texts)
        return {word for text in texts for word in re.findall(r"\w+", text)} if pastes else set()

    def check_directives_unseen(self, declared: Declarations) -> None:
        """`::f` and `lib::f` follow that namespace's using-directives, which lack the variant's.

        Without one of a header's, such a call finds the same, or else it does not compile.
        """
        scopes = {"", *(home[-1] for home in declared.homes)} if declared.used() else set()
        texts = [*self.users.values(), self._macros_above]
        called = scopes & declared.called_through.keys()
        if called and any(_DIRECTIVE.search(masked(text)) for text in texts):
            scope = min(called)
            word = declared.called_through[scope]
            raise Declined(
                f"`{scope}::{word}` would not follow the source's `using namespace`; name the"
                " namespace that has the function",
                locate_by=rf"::\s*{re.escape(word)}\b",
            )

    def check_blind_to_places(self) -> None:
        """Copying a header into the own text changes the one, and rewriting a line the other."""
        for file, text in {**self.users, "": self._macros_above}.items():
            if name := mentioned(PLACES, text):
                raise Declined(f"{name} may count differently when merged", file, locate_by=name)

    def check_no_names_shown(self) -> None:
        """In a template, these spell out its arguments with their namespaces.

        The code shows what becomes of a text that goes to an assert or to printf.
        """
        for file, text in {**self.users, "": self._macros_above}.items():
            code = masked(text) if _SHOWS_NAMES.search(text) else ""
            for found in _SHOWS_NAMES.finditer(code):
                is_argument = code[found.end() :].lstrip()[:1] in ",)"
                start = max(found.start() - _CALL_LENGTH, 0)
                if not (is_argument and _HARMLESS_CALL.search(code, start, found.start())):
                    raise Declined(f"{found[0]} could show a variant's namespace", file)
