"""Tell the results that an earlier release got wrong. They are misses, and all others still hit."""

import re
from collections.abc import Iterable

from batchjit.plan.jobs.base import Job, Result
from batchjit.snapshot import Snapshot, belongs_to_toolkit
from batchjit_workers.files import read_file
from batchjit_workers.protocol import Reads

# Those of `std_headers/batchjit/predefined.h`.
_PREDEFINED_MACRO = re.compile(rb"_ORDER__|_ENDIAN__|__CHAR_BIT__|__SIZEOF_")


def is_right(job: Job, result: Result, lists: Iterable[Reads], snapshot: Snapshot) -> bool:
    """For a result that is current. `lists` are the reads of its compile."""
    if job.recipe and job.variants and result.rules < 2:
        # Merging could change a variant's meaning, and nothing was kept to check that by.
        return False
    if result.rules >= 1:
        return True
    if not job.recipe:
        # An undefined variable was reported, and the link kept all the same.
        return not any(each.severity == "error" for each in result.diagnostics)
    # A PCH could change the code, and LTO-IR named the scratch folder.
    through_pch = len(result.reads) > 1
    if through_pch or job.recipe.output == "ltoir":
        return False
    if not job.recipe.stand_ins:
        return True
    # Some macros that nvcc has were not defined.
    headers = (name for reads in lists for name, state in reads.items() if state)
    texts = [
        read_file(snapshot.view.locate(n)) or b"" for n in headers if not belongs_to_toolkit(n)
    ]
    texts += [job.text, repr((job.recipe.options, job.recipe.macros)).encode()]
    return not any(map(_PREDEFINED_MACRO.search, texts))
