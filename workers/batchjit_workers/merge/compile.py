"""Compile a group of variants as one program, or say why not."""

import contextlib
import functools
import re
from collections.abc import Callable

from msgspec.structs import replace

from batchjit_workers import trap
from batchjit_workers.diagnostics import blame
from batchjit_workers.libraries import nvidia
from batchjit_workers.link import linker
from batchjit_workers.merge import image, lookup, program, warnings
from batchjit_workers.merge.declarations import Declarations, Name
from batchjit_workers.merge.files import Files
from batchjit_workers.merge.lexing import WORD, Declined, DeclinedGroup, masked
from batchjit_workers.merge.split import Split
from batchjit_workers.nvrtc.compiler import Gate
from batchjit_workers.protocol import (
    Compile,
    Contents,
    Diagnostic,
    PchReport,
    Reply,
    namespace_of,
)

_OF_THE_INPUT = re.compile("ptxas|Command-line|cannot be read")
_PROBE = re.compile(r"<name (\S+)>")


class _NoVerdict(Exception):
    """The last reply goes back as it is. If that came through a PCH, the parent asks again."""


class _OtherProbes(Exception):
    """The text has shown that this compile must be done again with other probes."""


CompileOne = Callable[[Compile, Gate | None], Reply]


def compile_merged(request: Compile, compile_one: CompileOne) -> Reply:
    """A declined group is a result too: it has no image, and is cached like any other."""
    return _Merging(request, compile_one).reply()


class _Merging:
    def __init__(self, request: Compile, compile_one: CompileOne) -> None:
        self._request, self._compile_one = request, compile_one
        self._files = Files(request)
        self._replies: list[Reply] = []
        self._split: Split | None = None

    def reply(self) -> Reply:
        request = self._request
        varying = [name for name, value in request.macros if trap.stays_trapped(name, value)]
        try:
            reply = self._in_namespaces(varying) if varying else self._in_one()
        except _NoVerdict:
            return replace(self._replies[-1], expanded=b"", ptx=b"")
        except Declined as why:
            if request.prefix and request.prefix.create:
                return Reply(ok=False, pch=PchReport("refused"))
            reason = Diagnostic("remark", why.reason, *self._place_of(why))
            used = PchReport("used") if request.prefix else None
            suspects = self._suspects(varying)
            in_some = self._split and self._split.is_conditional(reason.file, reason.line)
            in_all = not (suspects or in_some or isinstance(why, DeclinedGroup))
            found = Contents(declined=reason, declines_all=in_all, suspects=suspects)
            reply = Reply(True, contents=found, pch=used)
        lists = [self._files.reads, *(each.reads for each in self._replies)]
        seen = {pair for reads in lists for pair in reads.items()}
        reads = {name: state for each in lists for name, state in each.items()}
        return replace(
            reply,
            reads=reads,
            volatile=len(seen) > len(reads) or any(each.volatile for each in self._replies),
            seconds=sum(each.seconds for each in self._replies),
            expanded=b"",
            ptx=b"",
        )

    def _suspects(self, varying: list[str]) -> tuple[int, ...]:
        request = self._request
        if not request.blame or not self._replies or self._replies[-1].ok:
            return ()
        said = self._replies[-1].diagnostics
        if any(program.GUARD in each.message for each in said):
            return ()
        if self._split and any(each.severity == "error" and each.line for each in said):
            merged = program.Program(self._split, request.members, varying)
            with contextlib.suppress(_NoVerdict):
                self._compile(merged.text(tagged=True), merged.expressions(), expand=True)
            said = self._replies[-1].diagnostics
        return blame.suspects(said, request.members)

    def _place_of(self, why: Declined) -> tuple[str, int]:
        request, files = self._request, self._files
        read = [name for reply in self._replies[-1:] for name in self._headers(reply)]
        users = (name for name in read if not files.is_toolkits(name))
        for name in (*users, request.name) if why.sign else ():
            text = request.text.decode("latin-1") if name == request.name else files.text(name)
            if text and (found := re.search(why.sign, masked(text))):
                return name, text.count("\n", 0, found.start()) + 1
        return why.file or request.name, why.line

    def _is_constant(self, reply: Reply, name: str) -> bool:
        """Whether each `__device__` variable of that name in the user's files is constant."""
        files = self._files
        texts = [files.text(each) for each in self._headers(reply) if not files.is_toolkits(each)]
        code = "\n".join(
            masked(text or "") for text in (*texts, self._request.text.decode("latin-1"))
        )
        found = [
            head
            for head in re.findall(rf"([^;{{}}()]*){name}\s*[\[=;]", code)
            if "__device__" in head
        ]
        return bool(found) and all(re.search(r"\bconst(expr)?\b[^*]*$", head) for head in found)

    def _headers(self, reply: Reply) -> list[str]:
        """Those that a compile read, or had from its PCH."""
        held = self._request.prefix.headers if self._request.prefix else ()
        return [*held, *(name for name, state in reply.reads.items() if state)]

    def _compile(
        self, text: bytes, expressions: dict[str, str], *, expand: bool, gate: Gate | None = None
    ) -> Reply:
        """If `gate` raises _OtherProbes, the reply is the one that it saw, with no image."""

        def noting(so_far: Reply) -> None:
            # If the compile ends here, this is what it read.
            self._replies.append(so_far)
            if gate:
                gate(so_far)
            self._replies.pop()

        request = replace(self._request, text=text, expressions=tuple(expressions), expand=expand)
        try:
            reply = self._compile_one(request, noting if gate else None)
        except _OtherProbes:
            return self._replies[-1]
        self._replies.append(reply)
        # A fault of the machine's says nothing of the group.
        explained = any(
            each.file or _OF_THE_INPUT.search(each.message) for each in reply.diagnostics
        )
        if request.prefix and request.prefix.create:
            raise _NoVerdict
        if not reply.ok and (request.prefix or not explained):
            raise _NoVerdict
        return reply

    def _in_one(self) -> Reply:
        """Variants that differ only in their listed kernels need no rewriting."""
        members = self._request.members
        listed = {each: each for member in members for each in member.expressions}
        reply = self._compile(self._request.text, listed, expand=False)
        _check_compiled(reply, Declarations())
        lowered = {
            f"{number} {each}": reply.contents.lowered[each]
            for number, member in enumerate(members)
            for each in member.expressions
        }
        said = warnings.attributed(reply.diagnostics, (), (), len(members), tuple)
        return self._finished(reply, lowered, said, set())

    def _in_namespaces(self, varying: list[str]) -> Reply:
        request, files = self._request, self._files
        files.check_search()
        split = self._split = Split(
            request.name, request.text.decode("latin-1"), _tainted(request, varying), files
        )
        merged = program.Program(split, request.members, varying)
        if request.prefix and max(request.prefix.ends, default=0) > len(split.head):
            step = sum(end <= len(split.head) for end in request.prefix.ends)
            report = PchReport("dependent", step, reads=files.reads)
            self._replies.append(Reply(ok=False, pch=report))
            raise _NoVerdict
        expressions = merged.expressions()

        # The probes need the names before the compile that tells them, so they start as a guess.
        guessed = Declarations()
        with contextlib.suppress(Declined):
            guessed.add("".join(own.piece.text for own in split.own if not own.piece.word), "")
        tried = program.name_probes(guessed)
        passed: dict[bytes, tuple[Declarations, list[Name]]] = {}

        def gate(so_far: Reply) -> None:
            """Spare the back end if the text alone declines the group, or needs other probes."""
            if so_far.expanded.count(program.END.encode()) < len(request.members):
                return  # An error has cut the text short, and will say more.
            declared = self._declared(so_far)
            if not _covers(tried, program.name_probes(declared)):
                raise _OtherProbes
            passed[so_far.expanded] = declared, self._check_look_up(so_far, declared, split, merged)

        reply = self._compile(merged.text(after=tried), expressions, expand=True, gate=gate)
        if reply.ok and reply.expanded in passed:
            declared, called = passed[reply.expanded]
        else:
            try:
                declared = self._declared(reply)
            except Declined:
                if reply.ok or not any(program.GUARD in each.message for each in reply.diagnostics):
                    raise
                declared = guessed
            needed = program.name_probes(declared)
            if needed != tried and not (reply.ok and _covers(tried, needed)):
                tried = needed
                reply = self._compile(merged.text(after=tried), expressions, expand=True, gate=gate)
            _check_compiled(reply, declared)
            called = self._check_look_up(reply, declared, split, merged)

        if called:
            renamed = sorted({each.text for each in called} - declared.members - declared.late)
            wires = program.tripwires(called, () if declared.defines_types else renamed)
            if not self._compile(merged.text(before=wires), expressions, expand=True).ok:
                name = called[0]
                raise Declined(
                    f"a template could call {' or '.join(f'`{n.text}`' for n in called)} only"
                    " because it is global; declare it above the template, rename it, or move it"
                    " to a header that depends on no matrix macro",
                    name.file,
                    name.line,
                )

        def tagged() -> tuple[Diagnostic, ...]:
            return self._compile(merged.text(tagged=True), expressions, expand=True).diagnostics

        own_files, count = {own.file for own in split.own}, len(request.members)
        said = warnings.attributed(reply.diagnostics, own_files, varying, count, tagged)
        lowered = {expressions[name]: symbol for name, symbol in reply.contents.lowered.items()}
        return self._finished(reply, lowered, said, declared.were_c)

    def _check_look_up(
        self, reply: Reply, declared: Declarations, split: Split, merged: program.Program
    ) -> list[Name]:
        """Decline if a header could notice the merging. Returns the names that need a tripwire."""
        shared = lookup.Shared(self._headers(reply), self._files, self._request.options, split.head)
        early = {name for moved in split.moved for name in split.defined_before(moved)}
        unseen = (early - set(merged.varying)) | merged.optional
        shared.check_no_counter()
        shared.check_blind_to(unseen, nvidia.built_in_header() if unseen else "")
        shared.check_own_types(declared, split)
        return shared.could_call(declared)

    def _declared(self, reply: Reply) -> Declarations:
        declared, text, end = Declarations(), reply.expanded.decode("latin-1"), 0
        for number in range(len(self._request.members)):
            opening = f"namespace {namespace_of(number)} {{"
            start = text.find(opening, end)
            end = text.find(program.END, start)
            if start < 0 or end < 0:
                _check_compiled(reply, declared)
                raise Declined("this compiler does not show its expanded text")
            declared.add(text[start + len(opening) : end], self._request.name, number)
        return declared

    def _finished(
        self, reply: Reply, lowered: dict[str, str], said: list[Diagnostic], were_c: set[str]
    ) -> Reply:
        options = self._request.options
        ptx = linker.ltoir_as_ptx(reply.data) if self._request.output == "ltoir" else reply.ptx
        target = re.search(rb"^\.target sm_(\w+)", ptx, re.MULTILINE)
        if not target:
            raise Declined("the compiler gave no PTX to check")
        optimized = "-G" not in options and "--device-debug" not in options
        listed, arch = set(lowered.values()), f"compute_{target[1].decode()}"
        is_constant = functools.partial(self._is_constant, reply)
        image.check(ptx, arch, listed, is_constant, optimized=optimized)
        if reply.expanded:
            image.check_owners(ptx, listed)
            image.check_symbols(ptx, were_c)
        found = replace(reply.contents, lowered=lowered)
        return replace(reply, contents=found, diagnostics=tuple(said))


def _covers(probes: str, needed: str) -> bool:
    return {*needed.splitlines()} <= {*probes.splitlines()}


def _tainted(request: Compile, varying: list[str]) -> set[str]:
    """The macros that vary, and those of the options that lead to one."""
    tainted = set(varying)
    defines = [WORD.findall(each[2:]) for each in request.options if each.startswith("-D")]
    for _ in defines:
        tainted |= {words[0] for words in defines if tainted.intersection(words[1:])}
    return tainted


def _check_compiled(reply: Reply, declared: Declarations) -> None:
    if reply.ok:
        return
    errors = [each for each in reply.diagnostics if each.severity == "error"]
    errors = errors or [Diagnostic("error", "no reason")]
    # A clash of names explains the errors that it leads to, unless a guard failed before it.
    clashes = (
        each for each in errors if _PROBE.fullmatch(each.file) or program.GUARD in each.message
    )
    first = next(clashes, errors[0])
    probed = _PROBE.fullmatch(first.file)
    if probed and (name := declared.names.get(probed[1])):
        raise Declined(
            f"the headers or the compiler have a `{name.text}` too, which a merged variant's would"
            " hide; rename or delete it, or move it to a header that depends on no matrix macro",
            name.file,
            name.line,
        )
    _, guarded, reason = first.message.partition(program.GUARD)
    if trap.is_its_error(first.message):
        reason = "this shared header expands a macro of the variants'; rename the macro"
    elif not guarded:
        reason = f"it does not compile when merged: {first.message}"
        raise DeclinedGroup(reason, first.file, first.line)
    raise Declined(reason, first.file, first.line)
