"""Split a source into the text that all variants share and the text that each has for itself.

The shared text starts with the *head*: the source's leading directives, as long as none mentions a
macro that varies. It ends with the last include among those, or the #endif around it. A later
include of a header that depends on nothing is moved up to join it. Any other header of the user's
is copied into the variant's own text.

These are guesses from the text. If one is wrong, a trap or a guard in `program.py` fails.
"""

import os
import re
from collections.abc import Container, Iterable
from typing import NamedTuple

from batchjit_workers.cpp.text import WORD, Piece, line_at, masked, odd_spelling, pieces
from batchjit_workers.merge import loops
from batchjit_workers.merge.declined import DECLINE_PREFIX, Declined
from batchjit_workers.merge.files import INCLUDE, Files, Header

_MAX_OWN_BYTES = 4 << 20
_MAX_DEPTH = 64
_IN_THE_HEAD = {"define", "undef", "include", "pragma", "error", "warning", "#"}
_OPENS, _TURNS = ("if", "ifdef", "ifndef"), ("elif", "elifdef", "elifndef", "else")
TOO_LATE = (
    "this header cannot be shared from here; include it at the top of the source, whatever the"
    " variant"
)
PLACES = ("__INCLUDE_LEVEL__", "__builtin_COLUMN")
_NOT_DEFINED = re.compile(r"\s*#\s*(?:ifndef\s|if\s*!\s*defined[\s(])[\s(]*([\w$]+)[\s)]*")
_ONCE = re.compile(r"ragma\W+once\b")
# Where this comes out of a macro, it must be rewritten like the variant's own.
_C_IN_A_MACRO = re.compile(r'^[ \t]*#[ \t]*define\b.*\bextern\s*"C"', re.MULTILINE)


class Own(NamedTuple):
    file: str
    piece: Piece
    # Whether it stands under an #if, so that only some variants may have it.
    conditional: bool


class Moved(NamedTuple):
    """An include that was moved up, with the conditions around it."""

    text: str
    file: str
    line: int
    # How many of the own pieces it has passed.
    passed: int


class _Block(NamedTuple):
    """An open conditional, with its directives so far. An include guard has none."""

    directives: list[Piece]
    # The headers that its present branch has surely read so far.
    included: set[str]


class Split:
    def __init__(
        self, name: str, text: str, varying: Iterable[str], files: Files, *, copies_loops: bool
    ) -> None:
        """`copies_loops` makes a small header own text if `loops.py` says so."""
        self._copies_loops, self.has_copied_loops = copies_loops, False
        self.moved: list[Moved] = []
        self.own: list[Own] = []
        # The user's headers that are shared, in order.
        self.shared = files.pre_included()
        # The include guards of the headers that were copied.
        self.include_guards: set[str] = set()
        # The text of each header that was copied, by its name.
        self.copied: dict[str, str] = {}
        # And of each whose include was left out, because it has been read by then.
        self.left_out: dict[str, str] = {}
        self.defines = files.given.defines
        self._source, self._files = name, files
        # The macros that may differ between variants, or between the shared and the own text.
        self._tainted = set(varying)
        self._blocks: list[_Block] = []
        self._included: set[str] = set()
        self._open: list[str] = []
        self._bytes = self._braces = 0
        # Whether the own text so far has more than directives that expand no macro of a header's.
        self._expands = False
        self._varying = set(varying)
        # A header that tests one of these gives it a default, and has no include guard.
        self._given = self._varying | {each.partition("=")[0] for each in files.given.defines}
        self._undefined: set[str] = set()
        # By macro: the files of own text that define it.
        self._definers: dict[str, set[str]] = {}

        _check_plain(text, name)
        every = list(pieces(text))
        count = self._head_length(every)
        self.head = text[: every[count - 1].end] if count else ""
        self._take_head(every[:count])
        self._take(name, every[count:])

    def _must_be_copied(self, header: Header) -> bool:
        """Whether it is own text. If a loop is why, `has_copied_loops` records that."""
        names = {name for name, _, _ in self._files.closure(header.name, set())}
        texts = [self._files.text(name) or "" for name in names]
        is_small = sum(map(len, texts)) < loops.MOST_BYTES
        if self._copies_loops and is_small and any(map(loops.has_a_loop_on_a_parameter, texts)):
            self.has_copied_loops = True
            return True
        return any(mentioned(self._tainted, text) or _has_c_macro(text) for text in texts)

    def shared_texts(self) -> list[str]:
        """Those of the user's headers that are shared, or that one of them may include."""
        seen: set[str] = set()
        names = {name for each in self.shared for name, _, _ in self._files.closure(each, seen)}
        return [self._files.text(name) or "" for name in names]

    def asked_for(self) -> list[str]:
        """Every path that was tried in the search for the user's headers."""
        return list(self._files.reads)

    def is_conditional(self, file: str, line: int) -> bool:
        """Whether it may be that only some variants have what stands there."""
        above = [own for own in self.own if own.file == file and own.piece.line <= line]
        return bool(above) and above[-1].conditional

    def has_conditional_code(self) -> bool:
        return any(own.conditional and own.piece.is_code for own in self.own)

    def defined_before(self, moved: Moved) -> set[str]:
        """The macros that the own text defines or undefines above an include that was moved."""
        passed = (own.piece for own in self.own[: moved.passed])
        changes = (each for each in passed if each.word in ("define", "undef"))
        return {name for each in changes for name in each.words()[:1]} - self.include_guards

    def _head_length(self, every: list[Piece]) -> int:
        length = depth = 0
        includes = False
        for number, piece in enumerate(every):
            include = INCLUDE.match(piece.text) if piece.word == "include" else None
            header = include and self._files.find(include, self._source)
            if (
                piece.word not in (*_IN_THE_HEAD, *_OPENS, *_TURNS, "endif")
                or not piece.text.endswith("\n")
                or (piece.word == "include" and not include)
                or (self._must_be_copied(header) if header else False)
                or _has_c_macro(piece.text)
                or (not include and self._tainted.intersection(piece.words()))
            ):
                break
            depth += (piece.word in _OPENS) - (piece.word == "endif")
            includes |= bool(include)
            if includes and not depth:
                length, includes = number + 1, False
        return length

    def _take_head(self, head: list[Piece]) -> None:
        depth = 0
        for piece in head:
            depth += (piece.word in _OPENS) - (piece.word == "endif")
            if include := INCLUDE.match(piece.text):
                self._share(include, self._files.find(include, self._source), surely=not depth)

    def _share(self, include: re.Match[str], header: Header | None, *, surely: bool) -> None:
        if header:
            self.shared.append(header.name)
        if surely:
            self._included.add(os.path.normpath(header.name) if header else include[0].strip())

    def _take(self, file: str, every: list[Piece], guards: Container[Piece] = ()) -> None:
        """`guards` are the conditions that only keep a header from being read twice."""
        for piece in every:
            if piece.word in _OPENS:
                self._blocks.append(_Block([] if piece in guards else [piece], set()))
            elif piece.word in _TURNS and self._blocks:
                self._blocks[-1].directives.append(piece)
                self._blocks[-1].included.clear()
            elif piece.word == "endif" and self._blocks:
                self._blocks.pop()
            elif piece.word in ("define", "undef"):
                self._tainted.update(piece.words()[:1])
                self._definers.setdefault("".join(piece.words()[:1]), set()).add(file)
                self._undefined.update(piece.words()[:1] if piece.word == "undef" else ())
            elif piece.word == "include":
                self._include(file, piece)
                continue
            elif piece.word not in ("", *_IN_THE_HEAD):
                raise Declined(f"#{piece.word} cannot stand in a variant's text", file, piece.line)
            elif not piece.word:
                self._braces += piece.code.count("{") - piece.code.count("}")
            if piece.word in ("if", "elif"):
                self._expands |= not self._varying.issuperset({*piece.words()} - {"defined"})
            self._expands |= piece.word in ("", "pragma")
            if any(each in piece.code for each in PLACES):
                raise Declined(
                    "this counts differently when merged; use __LINE__", file, piece.line
                )
            self.own.append(Own(file, piece, any(block.directives for block in self._blocks)))

    def _include(self, file: str, piece: Piece) -> None:
        include = INCLUDE.match(piece.text)
        if not include:
            raise Declined("a macro names this header; spell its name out", file, piece.line)
        header = self._files.find(include, file)
        conditions = [each for block in self._blocks for each in block.directives]
        varies = any(self._tainted.intersection(each.words()) for each in conditions)
        movable = not varies and not self._braces
        if not header:
            if include[0].strip() in self._included and "assert" not in include[0]:
                return
            if not movable or self._files.find(include, self._source):
                raise Declined(TOO_LATE, file, piece.line)
        elif self._is_in(header):
            self._check_guard_holds(header, file, piece.line)
            self.left_out[header.name] = self._files.text(header.name) or ""
            return
        elif not (
            movable
            and not self._expands
            and self._files.find(include, self._source) == header
            and not self._must_be_copied(header)
        ):
            self._copy(header, file, piece.line)
            return
        closing = "#endif\n" * sum(bool(block.directives) for block in self._blocks)
        text = "".join(each.text for each in conditions) + include[0] + "\n" + closing
        self.moved.append(Moved(text, file, piece.line, len(self.own)))
        self._share(include, header, surely=not conditions)

    def _is_in(self, header: Header) -> bool:
        """Whether the header has a guard, and has surely been read already."""
        every = list(pieces(self._files.text(header.name) or ""))
        guard = self._guard(every)
        if not (_surely_once(every) or (guard and guard not in self._undefined)):
            return False
        known = {*self._included, *self._open}.union(*(block.included for block in self._blocks))
        for name in self._included.intersection(map(os.path.normpath, self.shared)):
            known |= self._surely_below(name, set())
        return os.path.normpath(header.name) in known

    def _guard(self, every: list[Piece]) -> str | None:
        guard = guard_of([each for each in every if not _is_once(each)])
        return None if guard in self._given else guard

    def _check_guard_holds(self, header: Header, file: str, line: int) -> None:
        """The include is left out, so the preprocessor is asked whether it would do nothing."""
        every = list(pieces(self._files.text(header.name) or ""))
        if (guard := self._guard(every)) and not _surely_once(every):
            reason = f"this header is read again, since {guard} is not defined here"
            check = pieces(f"#ifndef {guard}\n#error {DECLINE_PREFIX}{reason}\n#endif\n")
            self.own += [Own(file, each._replace(line=line), conditional=True) for each in check]

    def _surely_below(self, name: str, seen: set[str]) -> set[str]:
        every = list(pieces(self._files.text(name) or ""))
        depth = -1 if guard_of(every) else 0
        for piece in every:
            depth += (piece.word in _OPENS) - (piece.word == "endif")
            include = not depth and INCLUDE.match(piece.text)
            header = include and self._files.find(include, name)
            if header and (key := os.path.normpath(header.name)) not in seen:
                seen.add(key)
                self._surely_below(header.name, seen)
        return seen

    def _copy(self, header: Header, includer: str, line: int) -> None:
        name, key = header.name, os.path.normpath(header.name)
        text = self._files.text(name) or ""
        self._bytes += len(text)
        if self._bytes > _MAX_OWN_BYTES or len(self._open) > _MAX_DEPTH:
            raise Declined("too much text depends on the variant", includer, line)
        seen: set[str] = set()
        for each in self.shared:
            list(self._files.closure(each, seen))
        if not header.certain or (key in seen and _ONCE.search(text)):
            raise Declined(f"{name} is both shared and the variant's own", includer, line)
        _check_plain(text, name)
        if any("_Pragma" in each.code and "once" in each.text for each in pieces(text)):
            raise Declined("write `#pragma once` in place of its _Pragma", name)
        self.copied[key], every = text, list(pieces(text))
        guards = []
        if guard := self._guard(every):
            self.include_guards.add(guard)
            # Where another file defines it, it is a condition like any other.
            if self._definers.get(guard, set()) <= {name}:
                guards += [each for each in every if each.word in _OPENS][:1]
        if any(map(_is_once, every)):
            # The pragma becomes a #define, which holds from just where the pragma would.
            macro = f"batchjit_once_{key.encode(errors='replace').hex()}"
            first, define, last = pieces(f"#ifndef {macro}\n#define {macro}\n#endif\n")
            self.include_guards.add(macro)
            guards.append(first)
            every = [first, *(define if _is_once(each) else each for each in every), last]
        around = [self._included, *(block.included for block in self._blocks if block.directives)]
        self._open.append(key)
        self._take(name, every, guards)
        self._open.pop()
        around[-1].add(key)


def _check_plain(text: str, file: str) -> None:
    if odd := odd_spelling(text):
        reason = f"{odd[0][:20]!r} is a spelling that batchjit does not read; write it plainly"
        raise Declined(reason, file, line_at(text, odd.start()))


def check_read_once(split: Split, shared: dict[str, str]) -> None:
    """`shared` are the headers that the compiler did read. It knows a header under any name."""
    once = {name: text for name, text in split.copied.items() if _ONCE.search(text)}
    for name, text in once.items():
        if text in shared.values() or list(once.values()).count(text) > 1:
            raise Declined("this header is included by two names; use one", name)
    for name, text in split.left_out.items():
        if text not in (*shared.values(), *split.copied.values()):
            raise Declined(
                "a guard keeps this header from its first include; include it first", name
            )


def _has_c_macro(text: str) -> bool:
    return '"C"' in text and bool(_C_IN_A_MACRO.search(text.replace("\\\n", "")))


def _is_once(piece: Piece) -> bool:
    return piece.word == "pragma" and piece.words() == ["once"]


def _surely_once(every: list[Piece]) -> bool:
    """Whether a header has `#pragma once` outside any #if."""
    depth = 0
    for piece in every:
        depth += (piece.word in _OPENS) - (piece.word == "endif")
        if _is_once(piece) and not depth:
            return True
    return False


def guard_of(every: list[Piece]) -> str | None:
    """The macro of an include guard around the whole of a header."""
    tested = _NOT_DEFINED.fullmatch(every[0].code) if every[1:] else None
    if not tested or every[1].word != "define":
        return None
    depth = 0
    for piece in every[:-1]:
        depth += (piece.word in _OPENS) - (piece.word == "endif")
        if not depth or (depth == 1 and piece.word in _TURNS):
            return None
    is_guard = every[1].words()[:1] == [tested[1]] and every[-1].word == "endif"
    return tested[1] if is_guard else None


def mentioned(names: Iterable[str], text: str) -> str | None:
    """One of the names, if the text has it as an identifier."""
    spliced = text.replace("\\\n", "")
    present = [name for name in names if name in spliced]
    if not present or not re.search(rf"\b(?:{'|'.join(map(re.escape, present))})\b", spliced):
        return None
    # Where comments cannot be told for sure, they count too.
    code = spliced if odd_spelling(text) else masked(text)
    return min(set(WORD.findall(code)).intersection(present), default=None)
