"""Say what a worker's reply means for its job: a result, with an image or without, or a failure."""

import re

from batchjit.cache.results import Made
from batchjit.plan.jobs.base import Job
from batchjit_workers.protocol import Contents, Diagnostic, Errors, Image, NotMerged, Reply

_LINKER_ON_THE_CODE = re.compile(r"(?:undefined|duplicate) symbol `|.*\buses too much\b")


def made_by(job: Job, reply: Reply) -> Made | None:
    """None if the job has failed."""
    said, is_merged_link = reply.diagnostics, job.kind == "link" and bool(job.variants)
    match reply.outcome:
        case Image(_, contents) if job.is_witness:
            return Made(contents=Contents(outlines=contents.outlines, writable=contents.writable))
        case Errors() if job.is_witness and (errors := [e for e in said if e.severity == "error"]):
            # It is for the real compiles to show them.
            return Made(contents=Contents(declined=errors[0]))
        case Image() | Errors() if is_merged_link and said:
            # Only the variants' own links can say which of them a message is about.
            why = Diagnostic("remark", f"its link says: {said[0].message}")
            suspects = reply.outcome.suspects if isinstance(reply.outcome, Errors) else ()
            return Made(contents=Contents(declined=why, suspects=suspects))
        case Image(data, contents):
            return Made(data, contents, said)
        case NotMerged(why, declines_all, suspects):
            return Made(
                contents=Contents(declined=why, declines_all=declines_all, suspects=suspects)
            )
        case Errors() if _may_be_left_out(job) and all(map(_is_about_the_code, said)):
            return Made(contents=Contents(rejected=said))
    return None


def _may_be_left_out(job: Job) -> bool:
    return job.module.settings.optional and job.kind != "fatbin" and not job.variants


def _is_about_the_code(said: Diagnostic) -> bool:
    """An error in the options is no reason to leave a variant out."""
    if said.severity != "error" or said.line:
        return True
    # What ptxas and the linker say of the code has no line.
    return said.is_from_ptxas or bool(_LINKER_ON_THE_CODE.match(said.message))
