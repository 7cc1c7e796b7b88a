"""Compile a group of variants as one program, or say why not.

For variants that differ in their macros, `_Merging.in_namespaces` takes these steps:

1. Split the source into shared and own text, and write the program.
2. Compile it, with *probes* at its end that fail if a header has a name that the own text declares.
   The names are guessed. If the compiler's expanded text shows others, compile again.
3. Check the headers for ways to notice the namespaces. If a header's template might have called one
   of the variant's functions, compile once more with *tripwires*, which fail if it would. If
   a variant's type might have led to a header's function, compile once more so that it does.
4. Give each warning to its variants, and check the PTX for anything that they would share.

Any step may raise `Declined`. The parent then holds the outlines of a few variants' code against
those of plain compiles.
"""

import contextlib
import re
from typing import NamedTuple

from msgspec.structs import replace

from batchjit_workers import compilation, trap, variables
from batchjit_workers.attempts import Attempts, Cancel, CompileOne, NoVerdict
from batchjit_workers.compilation import Run
from batchjit_workers.cpp.text import WORD, masked
from batchjit_workers.diagnostics import blame
from batchjit_workers.images import contents
from batchjit_workers.images.outline import Ptx
from batchjit_workers.libraries import nvidia
from batchjit_workers.merge import (
    displaced,
    dynamic_shared,
    holdings,
    image,
    lookup,
    program,
    warnings,
)
from batchjit_workers.merge.declarations import Declarations, Name
from batchjit_workers.merge.declined import Declined, DeclinedThisGroup
from batchjit_workers.merge.failures import decline_if_failed, has_failed_guard, image_of
from batchjit_workers.merge.files import Files
from batchjit_workers.merge.homes import Home
from batchjit_workers.merge.own_types import OwnTypes
from batchjit_workers.merge.program import Program
from batchjit_workers.merge.split import Split, check_read_once
from batchjit_workers.merged_names import (
    member_key,
    split_member_key,
    variant_in,
    without_namespace,
)
from batchjit_workers.protocol import (
    Compile,
    Diagnostic,
    Errors,
    NotMerged,
    Outline,
    PchReport,
    Reply,
    Unfinished,
)

_FEWER_THAN_THE_ERROR_LIMIT = 90


def compile_merged(request: Compile, compile_one: CompileOne) -> Reply:
    """A declined group is a result too: it has no image, and is cached like any other."""
    attempts, files = Attempts(request, compile_one), Files(request)
    merging = _Merging(request, attempts, files)
    try:
        reply = merging.run()
    except NoVerdict as undecided:
        return undecided.reply
    except Declined as why:
        if request.prefix and request.prefix.create:
            # This request was only for the PCH. The job is sent again without one, and declined.
            return Reply(Unfinished())
        reply = Reply(merging.not_merged(why), pch=PchReport("used") if request.prefix else None)
    read_by_the_checks = Reply(Unfinished(), reads=files.reads)
    return attempts.accounted(reply, read_by_the_checks)


class _Doubts(NamedTuple):
    """What the headers' text leaves open, for more compiles to settle."""

    callable_by_headers: list[Name]
    reachable_by_own_types: list[tuple[Home, str]]
    hiders: list[str]


class _Merging:
    def __init__(self, request: Compile, attempts: Attempts, files: Files) -> None:
        self._request, self._attempts, self._files = request, attempts, files
        self._source = request.text.decode("latin-1")
        # The macros whose values differ between the variants.
        self.varying = [name for name, value in request.macros if trap.stays_trapped(name, value)]
        self._program: Program | None = None

    def run(self) -> Reply:
        try:
            return self.in_namespaces() if self.varying else self.in_one()
        except RecursionError:
            raise Declined("its brackets are nested too deep to check") from None

    def in_one(self) -> Reply:
        """Variants that differ only in their listed kernels need no rewriting."""
        members = self._request.members
        listed = dict.fromkeys(each for member in members for each in member.expressions)
        run = self._attempts.compile(self._request.text, listed, expand=False)
        symbols = image_of(run, Declarations()).contents.lowered
        lowered = {
            member_key(number, each): symbols[each]
            for number, member in enumerate(members)
            for each in member.expressions
        }
        said = warnings.attributed(run.reply.diagnostics, (), (), len(members), tagged=lambda: ())
        return self._checked(run, lowered, said, Declarations())

    def in_namespaces(self) -> Reply:
        self._files.check_search()
        given = self._request.name, self._source, self._variant_macros(), self._files
        sharing_loops = Split(*given, copies_loops=False)
        # First try the whole merge with the headers of `loops.py` as own text. More rules apply to
        # own text, so if that is declined, share them after all.
        with contextlib.suppress(Declined):
            copying_loops = Split(*given, copies_loops=True)
            if copying_loops.has_copied_loops:
                return self._with_split(copying_loops)
        return self._with_split(sharing_loops)

    def _with_split(self, split: Split) -> Reply:
        request = self._request
        self._check_pch_is_shared_text(split)
        merged = self._program = Program(split, request.members, self.varying)
        displaced.check(merged, request.name)
        for name in sorted(merged.sometimes_defined):
            if any(re.search(rf"(?:\b|-D){name}\b", each) for each in request.options):
                raise Declined(f"an option names {name}, which some variants leave undefined")

        run, declared, doubts = self._compile_with_probes(merged)
        if doubts.callable_by_headers:
            self._check_tripwires(merged, declared, doubts.callable_by_headers)
        if functions := doubts.reachable_by_own_types + self._built_in(doubts.hiders):
            self._check_own_types(merged, run, functions)

        own_files, count = {own.file for own in split.own}, len(request.members)
        said = warnings.attributed(
            run.reply.diagnostics, own_files, self.varying, count, self._tagged_diagnostics
        )
        listed_as, symbols = merged.expressions(), image_of(run, declared).contents.lowered
        lowered = {listed_as[name]: symbol for name, symbol in symbols.items()}
        return self._checked(run, lowered, said, declared)

    def not_merged(self, why: Declined) -> NotMerged:
        file, line = self._place_of(why)
        suspects = self._suspects()
        declines_all = not suspects and self._holds_for_every_group(why, file, line)
        return NotMerged(Diagnostic("remark", why.reason, file, line), declines_all, suspects)

    def _holds_for_every_group(self, why: Declined, file: str, line: int) -> bool:
        if isinstance(why, DeclinedThisGroup):
            return False
        if not self._program:
            return True
        split = self._program.split
        if why.locate_by and all(own.file != file for own in split.own):
            # It is a shared header's function or variable, and any line might be what uses it.
            return not split.has_conditional_code()
        return not split.is_conditional(file, line)

    def _variant_macros(self) -> set[str]:
        """The macros that vary, and those of the options that lead to one: `-DAREA=(N * N)`."""
        found = set(self.varying)
        defines = [WORD.findall(each) for each in self._files.given.defines]
        # Each round follows one more link of a chain.
        for _ in defines:
            found |= {words[0] for words in defines if found.intersection(words[1:])}
        return found

    def _check_pch_is_shared_text(self, split: Split) -> None:
        """A PCH must not hold a header that is each variant's own. A shorter one may serve."""
        ends = self._request.prefix.ends if self._request.prefix else ()
        shared_steps = sum(end <= len(split.head) for end in ends)
        if shared_steps < len(ends):
            report = PchReport("dependent", shared_steps, reads=self._files.reads)
            raise NoVerdict(Reply(Unfinished(), pch=report))

    def _compile(self, merged: Program, text: bytes, gate: compilation.Gate | None = None) -> Run:
        return self._attempts.compile(text, merged.expressions(), expand=True, gate=gate)

    def _compile_with_probes(self, merged: Program) -> tuple[Run, Declarations, _Doubts]:
        """Compile with probes for the guessed names, and once more if the guess fell short.

        `gate` sees the real names before code is generated, and cancels if one has no probe.
        """
        # By expanded text. The checks are slow enough not to be made twice.
        checked: dict[bytes, tuple[Declarations, _Doubts]] = {}

        def probes() -> str:
            return program.name_probes(merged.declared)

        def gate(so_far: Run) -> None:
            """Spare the back end if the text alone declines the group, or needs other probes."""
            if so_far.expanded.count(program.END.encode()) < len(self._request.members):
                return  # An error has cut the text short, and will say more.
            declared = self._declared(so_far)
            if not _covers(probes(), program.name_probes(declared)):
                raise Cancel
            checked[so_far.expanded] = declared, self._check_headers(merged, declared)

        run = self._compile(merged, merged.text(after=probes()), gate)
        if run.image and run.expanded in checked:
            return run, *checked[run.expanded]

        # It failed, or the gate cancelled it, or this compiler calls no gate.
        try:
            declared = self._declared(run)
        except Declined:
            # A guard that failed gives the better reason, below.
            if not has_failed_guard(run):
                raise
            declared = merged.declared
        needed = program.name_probes(declared)
        guess_was_enough = bool(run.image) and _covers(probes(), needed)
        # A probe of a name that was only guessed can fail for nothing.
        if needed != probes() and not guess_was_enough:
            merged.declared = declared
            run = self._compile(merged, merged.text(after=probes()), gate)
        decline_if_failed(run, declared)
        if run.expanded in checked:
            return run, *checked[run.expanded]
        return run, declared, self._check_headers(merged, declared)

    def _declared(self, run: Run) -> Declarations:
        declared, text, end = Declarations(), run.expanded.decode("latin-1"), 0
        for number in range(len(self._request.members)):
            start = text.find(program.START, end)
            end = text.find(program.END, start)
            if start < 0 or end < 0:
                decline_if_failed(run, declared)
                raise Declined("this compiler does not show its expanded text")
            declared.add(text[start + len(program.START) : end], self._request.name, number)
        return declared

    def _check_headers(self, merged: Program, declared: Declarations) -> _Doubts:
        """Decline if a header could notice the merging."""
        split, headers = merged.split, self._attempts.headers()
        shared = lookup.Shared(headers, self._files, split.head)
        # Alone, a header might have seen these macros otherwise than it does here.
        defined_later = {name for moved in split.moved for name in split.defined_before(moved)}
        differing = (defined_later - set(self.varying)) | merged.sometimes_defined
        check_read_once(split, shared.texts)
        shared.check_blind_to(differing, nvidia.built_in_header() if differing else "")
        shared.check_no_names_shown()
        shared.check_blind_to_places()
        shared.check_directives_unseen(declared)
        types = OwnTypes(declared, shared, self._files, split)
        types.check_anonymous_namespaces()
        return _Doubts(
            shared.could_call(declared),
            types.reachable(),
            types.hiders(),
        )

    def _built_in(self, names: list[str]) -> list[tuple[Home, str]]:
        """Those that are global with no header at all."""
        found: list[tuple[Home, str]] = []
        for start in range(0, len(names), _FEWER_THAN_THE_ERROR_LIMIT):
            asked: list[tuple[Home, str]] = [
                ((), each) for each in names[start:][:_FEWER_THAN_THE_ERROR_LIMIT]
            ]
            found += _accepted(
                asked, self._attempts.aside(program.using_declarations(asked).encode("latin-1"))
            )
        return found

    def _check_own_types(
        self, merged: Program, run: Run, functions: list[tuple[Home, str]]
    ) -> None:
        """The code must be the same when the variants' types do lead to these functions."""

        def leading_to(these: list[tuple[Home, str]]) -> Run:
            return self._compile(merged, merged.text(before_each=program.using_declarations(these)))

        other = leading_to(functions)
        # The text may have shown a function that is none, such as one under `#if 0`.
        real = _accepted(functions, other)
        if real != functions:
            other = leading_to(real) if real else run
        ours, theirs = (Ptx(self._attempts.ptx_in(each)).code for each in (run, other))
        if ours != theirs:
            names = [name for _, name in real]
            raise Declined(
                f"a call reaches {' or '.join(f'`{each}`' for each in names[:3])} only through a"
                " type that the source defines; move the type to a header that depends on no"
                " matrix macro",
                locate_by="|".join(rf"\b{re.escape(each)}\s*\(" for each in names),
            )

    def _check_tripwires(self, merged: Program, declared: Declarations, names: list[Name]) -> None:
        # The variant's own calls would trip them too, so its functions are renamed where that is
        # sure to change no other call.
        renamed = sorted({each.text for each in names} - declared.qualified - declared.late)
        wires = program.tripwires(names, () if declared.defines_types else renamed)
        if not self._compile(merged, merged.text(before=wires)).image:
            raise Declined(
                f"a template could call {' or '.join(f'`{each.text}`' for each in names)} only"
                " because it is global; declare it above the template, rename it, or move it"
                " to a header that depends on no matrix macro",
                names[0].file,
                names[0].line,
            )

    def _tagged_diagnostics(self) -> tuple[Diagnostic, ...]:
        """Those of one more compile, in which each file's name has its variant's number."""
        assert self._program
        return self._compile(self._program, self._program.text(tagged=True)).reply.diagnostics

    def _checked(
        self, run: Run, lowered: dict[str, str], said: list[Diagnostic], declared: Declarations
    ) -> Reply:
        """The reply, if the code shares nothing. `lowered` has each `member_key`."""
        made, data = image_of(run, declared), self._attempts.ptx_in(run)
        code, members = Ptx(data), self._request.members
        optimized, has_own_text = self._attempts.optimized, bool(self.varying)
        image.check(data, code, optimized=optimized, has_own_text=has_own_text)
        image.check_symbols(data, declared.were_c)
        self._check_variables(data, set(lowered.values()))

        listed: list[dict[str, str]] = [{} for _ in members]
        for key, symbol in lowered.items():
            number, expression = split_member_key(key)
            listed[number][expression] = symbol
        users, defines = [*self._users_texts().values()], self._files.given.defines
        constants = (f"{name} {value}" for name, value in self._request.macros)
        dynamic_shared.check(code.code, users, [*defines, *constants])
        texts = [*users, *defines]
        symbols = [set(each.values()) for each in listed]
        held = holdings.held(data, symbols, texts, self._unasked, same_text=not self.varying)
        signatures = contents.kernels_of_ptx(code.code)
        c_names = holdings.c_names(signatures, declared)

        def outline(number: int) -> Outline:
            own = {s: c_names.get(s) or without_namespace(signatures[s]) for s in held[number]}
            return code.outline(own, listed[number])

        every = range(len(members))
        branches = (
            self._program.branches.covering(run.expanded, len(every)) if self._program else {}
        )
        outlined = every if "code" in self._request.examine else branches
        found = replace(
            made.contents,
            lowered=lowered,
            held=held,
            c_names=c_names,
            outlines={number: outline(number) for number in outlined},
            branches=branches,
        )
        return replace(run.reply, outcome=replace(made, contents=found), diagnostics=tuple(said))

    def _check_variables(self, data: bytes, listed: set[str]) -> None:
        def is_shared(symbol: str) -> bool:
            return variant_in(symbol) is None

        text = self._program.shared_text() if self._program else self._source
        probed = text.encode("latin-1")
        writable = variables.writable(data, listed, probed, self._attempts, is_shared)
        image.check_not_shared(writable, has_own_text=bool(self.varying))

    def _unasked(self) -> bytes:
        """The PTX with nothing listed in `kernels`."""
        text = self._program.text(listing=False) if self._program else self._request.text
        run = self._attempts.compile(text, (), expand=bool(self._program))
        decline_if_failed(run, Declarations())
        return self._attempts.ptx_in(run)

    def _users_texts(self) -> dict[str, str]:
        """The user's headers that were read, and then the source."""
        names = [
            each for each in self._attempts.headers() if not self._files.belongs_to_toolkit(each)
        ]
        texts = {name: self._files.text(name) or "" for name in names}
        return texts | {self._request.name: self._source}

    def _place_of(self, why: Declined) -> tuple[str, int]:
        if why.locate_by:
            for name, text in self._users_texts().items():
                if found := re.search(why.locate_by, masked(text)):
                    return name, text.count("\n", 0, found.start()) + 1
        return why.file or self._request.name, why.line

    def _suspects(self) -> tuple[int, ...]:
        """For an optional module: the variants to which the errors point."""
        runs = self._attempts.runs
        failed = bool(runs) and isinstance(runs[-1].reply.outcome, Errors)
        if not self._request.name_suspects or not failed or has_failed_guard(runs[-1]):
            return ()
        said = runs[-1].reply.diagnostics
        if self._program and any(each.severity == "error" and each.line for each in said):
            with contextlib.suppress(NoVerdict):
                said = self._tagged_diagnostics()
        return blame.suspects(said, self._request.members)


def _accepted(functions: list[tuple[Home, str]], run: Run) -> list[tuple[Home, str]]:
    """Those whose using-declaration drew no error."""
    refused = {each.file for each in run.reply.diagnostics if each.severity == "error"}
    return [each for each in functions if program.using_place(*each) not in refused]


def _covers(probes: str, needed: str) -> bool:
    return {*needed.splitlines()} <= {*probes.splitlines()}
