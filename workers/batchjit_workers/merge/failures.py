"""Turn the errors of a merged compile into the reason to decline its group."""

import re

from batchjit_workers import trap
from batchjit_workers.compilation import Run
from batchjit_workers.merge.declarations import Declarations
from batchjit_workers.merge.declined import DECLINE_PREFIX, Declined, DeclinedThisGroup
from batchjit_workers.protocol import Diagnostic, Image

# The file name under which a probe stands, such as `<name swap>`.
_PROBE = re.compile(r"<name (\S+)>")


def has_failed_guard(run: Run) -> bool:
    return any(DECLINE_PREFIX in each.message for each in run.reply.diagnostics)


def image_of(run: Run, declared: Declarations) -> Image:
    decline_if_failed(run, declared)
    assert run.image
    return run.image


def decline_if_failed(run: Run, declared: Declarations) -> None:
    """With the reason that its errors show."""
    if run.image:
        return
    errors = [each for each in run.reply.diagnostics if each.severity == "error"]
    errors = errors or [Diagnostic("error", "no reason")]
    # A probe or a guard that failed explains the errors that follow from it.
    ours = (e for e in errors if _PROBE.fullmatch(e.file) or DECLINE_PREFIX in e.message)
    first = next(ours, errors[0])
    probed = _PROBE.fullmatch(first.file)
    if probed and (name := declared.names.get(probed[1])):
        raise Declined(
            f"the headers or the compiler have a `{name.text}` too, which a merged variant's would"
            " hide; rename or delete it, or move it to a header that depends on no matrix macro",
            name.file,
            name.line,
        )
    if trap.is_its_error(first.message):
        reason = "this shared header expands a macro of the variants'; rename the macro"
        raise Declined(reason, first.file, first.line)
    if "__COUNTER__" in first.message.partition(DECLINE_PREFIX)[2]:
        reason = "__COUNTER__ would count on through the variants; use __LINE__"
        raise Declined(reason, locate_by="__COUNTER__")
    if DECLINE_PREFIX in first.message:
        raise Declined(first.message.partition(DECLINE_PREFIX)[2], first.file, first.line)
    raise DeclinedThisGroup(
        f"it does not compile when merged: {first.message}", first.file, first.line
    )
