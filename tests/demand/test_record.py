"""The file of BATCHJIT_RECORD, when a disk fills up or a writer stops half-way."""

import fcntl
import json

import pytest

from batchjit.loader import _record
from demand.helpers import STORE, run
from support import READABLE


def test_a_full_disk_leaves_no_part_of_a_line(project):
    code = """
        import resource, warnings
        from batchjit.loader._record import record
        resource.setrlimit(resource.RLIMIT_FSIZE, (120, 120))
        with warnings.catch_warnings(record=True) as said:
            record("test", "k", {"N": "3"})
            record("test", "k", {"N": "4"})
        print(*(each.message for each in said))
    """
    printed = run(project, code, env={"BATCHJIT_RECORD": "seen.jsonl"})
    assert printed == ["BATCHJIT_RECORD: cannot write seen.jsonl: File too large"]
    assert json.loads((project.root / "seen.jsonl").read_text())["variant"] == {"N": "3"}


def test_a_writer_that_is_paused_with_the_lock_stops_no_other(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHJIT_RECORD", str(tmp_path / "seen.jsonl"))
    monkeypatch.setattr(_record, "_LOCK_SECONDS", 0.05)
    with open(tmp_path / "seen.jsonl", "w+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        _record.record("test", "k", {"N": "3"})
        assert json.loads(file.read())["variant"] == {"N": "3"}


@pytest.mark.parametrize("filler", ["", "\0\0\0"])
def test_a_line_that_was_cut_anywhere_is_passed_over(project, planned, monkeypatch, filler):
    fields = {
        "format": 1,
        "library": "test",
        "module": "k",
        "variant": {"N": "é"},
        "kernel": "f<1>",
    }
    whole = json.dumps(fields)
    starts = [whole[:size] + filler for size in range(1, len(whole))]
    monkeypatch.setenv("BATCHJIT_RECORD", str(project.write("seen.jsonl", "\n".join(starts))))
    _record.record("test", "k", {"N": "3"})
    plan = planned(STORE, 'recorded = "seen.jsonl"\n' + READABLE)
    assert [job.variant["N"] for job in plan.fatbins] == ["1", "2", "3"]
    assert sum("only partly written" in each for each in planned.notices) == len(starts)
