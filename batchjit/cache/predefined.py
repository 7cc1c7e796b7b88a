"""Tell the compiles that need the macros of `std_headers/batchjit/predefined.h`.

Results from before rules 1 were made without them. Those that did not need them still hit.
"""

import re
from collections.abc import Iterable

from batchjit.plan.jobs.base import Job
from batchjit.snapshot import Snapshot, is_toolkits
from batchjit_workers.files import read_file
from batchjit_workers.protocol import Reads


def needed(job: Job, lists: Iterable[Reads], snapshot: Snapshot) -> bool:
    if not job.recipe or not job.recipe.stand_ins:
        return False
    names = (name for reads in lists for name, state in reads.items() if state)
    texts = [
        read_file(snapshot.view.locate(name)) or b"" for name in names if not is_toolkits(name)
    ]
    texts += [job.text, repr((job.recipe.options, job.recipe.macros)).encode()]
    return any(re.search(rb"_ORDER__|_ENDIAN__|__CHAR_BIT__|__SIZEOF_", text) for text in texts)
