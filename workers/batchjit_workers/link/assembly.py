"""Assemble a PTX image, as a driver will have to, and keep only the verdict.

The compilers stop at PTX without looking into its inline assembly, or at how much memory its
kernels declare. nvJitLink has the only assembler that is always installed.
"""

import re
from typing import NamedTuple

from batchjit_workers.diagnostics import faults, logs
from batchjit_workers.diagnostics.faults import Ending
from batchjit_workers.images.ptx import directive
from batchjit_workers.libraries import nvidia
from batchjit_workers.link import linker
from batchjit_workers.protocol import Fault, LinkInput

_MAX_OBJECTIONS = 5
# nvJitLink assembles each function for any caller, where a driver sees the whole program. So it
# has warnings that a driver has not, and cannot fit a callee into a kernel's registers.
_OPTION_LEFT_OUT = re.compile(r"-Werror|--warning-as-error|--?apply-controls")
_NO_OBJECTION = re.compile(r"with max regcount of \d+ calls function")
_SUMMING_UP = re.compile(r"Ptx assembly aborted|ERROR \d+: finish")
# The user has no file with these lines.
_PLACE = re.compile(r"^ptxas(?: application ptx input, line \d+)?: ")


class Verdict(NamedTuple):
    # Why no driver could load it.
    objections: tuple[str, ...] = ()
    # Or why that is not known.
    doubt: str = ""
    # The doubt lies with the machine, so another try may settle it.
    volatile: bool = False


def verdict(ptx: bytes, arch: str, ptxas_options: str) -> Verdict:
    real = arch.replace("compute", "sm")
    words = (each for each in ptxas_options.split() if not _OPTION_LEFT_OUT.match(each))
    cubin, log = linker.run([LinkInput(arch, "ptx", ptx)], real, [f"-Xptxas={w}" for w in words])
    if cubin:
        return Verdict()
    if not linker.knows_version_of(ptx, real):
        own = "nvJitLink {}.{}".format(*nvidia.version("nvJitLink"))
        return Verdict(
            doubt=f"{own} cannot assemble PTX {directive(ptx, 'version')} for {real};"
            " install the nvJitLink of the release that made it"
        )
    said = logs.diagnostics(log)
    errors = [_PLACE.sub("", each.message) for each in said if each.severity == "error"]
    errors = [each for each in errors if not _SUMMING_UP.match(each)]
    if not errors or isinstance(faults.outcome(Ending.REFUSED, said), Fault):
        reason = errors[0] if errors else "it gave no reason"
        return Verdict(doubt=f"nvJitLink failed: {reason}", volatile=True)
    objections = dict.fromkeys(each for each in errors if not _NO_OBJECTION.search(each))
    return Verdict(tuple(objections)[:_MAX_OBJECTIONS])
