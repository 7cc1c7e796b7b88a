"""What a check has to say of a job."""

from typing import Literal

from batchjit.events import Diagnostic
from batchjit.manifest.document import Node
from batchjit.plan.jobs.base import Job


def problem(
    job: Job,
    message: str,
    node: Node,
    arch: str | None = None,
    severity: Literal["error", "warning"] = "error",
    variant: dict[str, str] | None = None,
) -> Diagnostic:
    """It is placed at a key of the manifest."""
    return Diagnostic(
        severity,
        message,
        file=node.file,
        line=node.line() or None,
        module=job.module.title,
        variant=job.variant if variant is None else variant,
        arch=arch,
        job=job.id,
    )
