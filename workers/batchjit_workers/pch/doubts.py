"""Find what, above the stop point, might not serve every compile that would load the PCH."""

from collections.abc import Iterator
from typing import NamedTuple

from batchjit_workers import trap
from batchjit_workers.compilation import reads_clock
from batchjit_workers.nvrtc.compiler import NvrtcRun
from batchjit_workers.pch import questions
from batchjit_workers.pch.listing import Listing
from batchjit_workers.protocol import Compile, Diagnostic

_MACRO_REDEFINED = 47
_BELOW = "or include this header below the others"


class Doubt(NamedTuple):
    # In the listing.
    position: int
    # With the fix.
    reason: str
    # Its file and line, where they are known without the listing.
    place: tuple[str, int] | None = None


def is_suspect(diagnostic: Diagnostic) -> bool:
    """Whether a plain compile might not have said this."""
    text = diagnostic.message + diagnostic.detail
    return diagnostic.code == _MACRO_REDEFINED or trap.OURS in text or "PCH" in diagnostic.message


def _reason(diagnostic: Diagnostic) -> str:
    if diagnostic.code == _MACRO_REDEFINED:
        return "this redefines a macro; put it under #ifndef, or delete it"
    if trap.is_its_error(diagnostic.message):
        return f"this expands a macro of the matrix; use the macro in the source, {_BELOW}"
    if diagnostic.severity == "error":
        # If the plain compile fails too, no notice is given.
        return "this compiles only without one; simplify it, or set `pch = false`"
    return "this draws a warning that names the variant or the source; fix or suppress it"


def in_use(request: Compile, unusual: list[Diagnostic]) -> Diagnostic:
    """Why a compile that loaded a PCH must be done again without it."""
    first = unusual[0] if unusual else Diagnostic("error", "", request.name, 1)
    return Diagnostic("remark", _reason(first), first.file, first.line)


def in_pragmas(request: Compile, defines: list[str], listing: Listing) -> Iterator[Doubt]:
    pragmas = list(listing.unusual_pragmas())
    texts = list(dict.fromkeys(each.text for each in pragmas if each.text))
    ignored = questions.ignored_pragmas(request, defines, texts)
    reason = f"this pragma could be lost in one; move it to the source, {_BELOW}"
    return (Doubt(each.position, reason) for each in pragmas if each.text not in ignored)


def in_files(request: Compile, run: NvrtcRun, listing: Listing) -> Iterator[Doubt]:
    if position := listing.source_name():
        yield Doubt(position, f"this uses the source's name; move it to the source, {_BELOW}")
    for name, text in run.texts.items():
        opened = f'"{name}" 1\n'
        if f"/{name}".endswith(f"/{request.name}"):
            yield Doubt(listing.first(opened), "this includes the source; move it further down")
        elif text and reads_clock(text):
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
            yield Doubt(position or listing.end, _reason(each), (each.file, each.line))
        elif in_source or is_suspect(each):
            yield Doubt(position, _reason(each), (each.file, each.line))
