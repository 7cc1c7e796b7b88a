"""Results that were stored without the predefined macros."""

import pytest

from batchjit.cache.results import Results
from batchjit.cache.store import Store
from batchjit.plan.jobs.base import Result
from batchjit.snapshot import Snapshot
from batchjit_workers.files import digest
from batchjit_workers.protocol import View
from support import READABLE, storing

TEST = "#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__\n#endif\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "header", "hits"), [("", "", True), (TEST, "", False), ("", TEST, False)]
)
def test_one_hits_only_if_it_did_not_need_them(project, planned, source, header, hits):
    project.write("k.cu", source + '#include "k.h"\n' + storing(1))
    project.write("k.h", header)
    (job,) = planned("[modules.k]\nsources = 'k.cu'", READABLE).compiles
    store = Store(str(project.cache), 1 << 30, pytest.fail)
    results = Results(store, Snapshot(View(str(project.root), {})))
    reads = results.add_reads({"k.h": digest(header.encode())})
    results.adopt(job, Result(digest(b"old"), 3, reads=(reads,)), b"old", keep=True)
    assert bool(results.find(job)) == hits
    if not hits:
        assert [project.build().compiled for _ in range(2)] == [1, 0]
