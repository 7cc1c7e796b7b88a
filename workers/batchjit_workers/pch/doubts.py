"""Find what, above the stop point, might not serve every compile that would load the PCH."""

from collections.abc import Iterator
from typing import NamedTuple

from batchjit_workers import compiler
from batchjit_workers.pch import questions
from batchjit_workers.pch.listing import Listing
from batchjit_workers.protocol import Compile, Diagnostic
from batchjit_workers.trap import OURS

_MACRO_REDEFINED = 47
_BELOW = "or include this header below the others"


class Doubt(NamedTuple):
    # In the listing.
    position: int
    # With the fix.
    reason: str


def is_suspect(diagnostic: Diagnostic) -> bool:
    """Whether a plain compile might not have said this."""
    text = diagnostic.message + diagnostic.detail
    return diagnostic.code == _MACRO_REDEFINED or OURS in text or "PCH" in diagnostic.message


def reason_of(diagnostic: Diagnostic) -> str:
    if diagnostic.code == _MACRO_REDEFINED:
        return "this redefines a macro; put it under #ifndef, or delete it"
    return f"this draws a message that depends on the variant or the source; fix it, {_BELOW}"


def in_pragmas(request: Compile, defines: list[str], listing: Listing) -> Iterator[Doubt]:
    pragmas = list(listing.unusual_pragmas())
    texts = list(dict.fromkeys(each.text for each in pragmas if each.text))
    ignored = questions.ignored_pragmas(request, defines, texts)
    reason = f"a precompiled header could lose this pragma; move it to the source, {_BELOW}"
    return (Doubt(each.position, reason) for each in pragmas if each.text not in ignored)


def in_files(request: Compile, run: compiler.Run, listing: Listing) -> Iterator[Doubt]:
    if position := listing.source_name():
        yield Doubt(position, f"this uses the source's name; move it to the source, {_BELOW}")
    for name, text in run.texts.items():
        opened = f'"{name}" 1\n'
        if f"/{name}".endswith(f"/{request.name}"):
            yield Doubt(listing.first(opened), "this includes the source; move it further down")
        elif text and compiler.reads_clock(text):
            reason = f"this header mentions __DATE__ or __TIME__; delete that, {_BELOW}"
            yield Doubt(listing.first(opened), reason)
        elif text and run.only_probed_stand_in and name.startswith(request.stand_ins or ""):
            asked = f"<{name.removeprefix(f'{request.stand_ins}/')}>"
            reason = f"this tests for {asked}; set `std_headers = false`, {_BELOW}"
            yield Doubt(listing.first(asked), reason)


def in_diagnostics(
    request: Compile, said: tuple[Diagnostic, ...], last_line: int, listing: Listing
) -> Iterator[Doubt]:
    """`last_line` is the source's last above the stop point."""
    for each in said:
        in_source = each.file == request.name
        if in_source and each.line > last_line:
            continue
        position = listing.first(f' "{each.file}" {each.line} ') if each.file else 0
        if each.severity == "error":
            # If it is not a trap's, the plain compile fails too, and no notice is given.
            reason = f"this expands a macro of the matrix; use the macro in the source, {_BELOW}"
            yield Doubt(position or listing.end, reason)
        elif in_source or is_suspect(each):
            yield Doubt(position, reason_of(each))
