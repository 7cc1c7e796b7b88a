import copy
import json
import shutil

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from batchjit.cli.diff import compare
from batchjit.output.index import Index
from batchjit.reports.tables import code_span, markdown_row, printable
from support import storing
from workers.test_contents import SPILLING

FIGURES = {"registers": 32, "spill_bytes": 8, "stack_bytes": 16, "static_shared_bytes": 64}


def index(kernels=("a", "b"), archs=("sm_80", "sm_90"), variants=("1",), size=1000, **figures):
    images = [{"arch": a, "resources": dict.fromkeys(kernels, FIGURES | figures)} for a in archs]
    entry = {"name": "m", "file": "m.fatbin", "sha256": "", "size": size, "images": images}
    entry["kernels"] = {name: name for name in kernels}
    modules = [entry | {"variant": {"N": each}} for each in variants]
    return {"format": 1, "name": "test", "toolchain": {"nvrtc": "13.0"}, "modules": modules}


def changes(old, new):
    found = compare(msgspec.convert(old, Index), msgspec.convert(new, Index))
    return {(change.what, change.regression) for change in found}


def table_of(markdown):
    """The cells as a reader sees them. Only text, code and bold may be in them."""
    rows = []
    for token in MarkdownIt("commonmark").enable("table").parse(markdown):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline" and token.level > 2:
            kinds = {child.type for child in token.children}
            assert kinds <= {"text", "code_inline", "strong_open", "strong_close"}
            rows[-1].append("".join(child.content for child in token.children))
    return rows


@pytest.mark.parametrize(
    ("new", "what", "regression"),
    [
        ({"registers": 33}, "registers", True),
        ({"registers": 31}, "registers", False),
        ({"spill_bytes": 12}, "spill_bytes", True),
        ({"spill_bytes": 0}, "spill_bytes", False),
        ({"stack_bytes": 24}, "stack_bytes", True),
        ({"static_shared_bytes": 128}, "static_shared_bytes", False),
        ({"size": 9000}, "file_bytes", False),
        ({"kernels": "a"}, "kernel removed", True),
        ({"kernels": "abc"}, "kernel added", False),
        ({"archs": ["sm_90"]}, "arch removed", True),
        ({"archs": ["sm_80", "sm_86", "sm_90"]}, "arch added", False),
        ({"variants": ""}, "variant removed", True),
        ({"variants": "21"}, "variant added", False),
    ],
)
def test_what_is_a_regression(new, what, regression):
    assert changes(index(), index(**new)) == {(what, regression)}


def test_a_kernel_lost_on_one_arch_is_a_regression_and_a_new_compiler_is_not():
    new = copy.deepcopy(index()) | {"toolchain": {"nvrtc": "13.1"}}
    del new["modules"][0]["images"][0]["resources"]["b"]
    assert changes(index(), new) == {("kernel removed", True), ("compiler version", False)}


def test_order_is_no_change():
    assert not changes(index(variants="12"), index("ba", ("sm_90", "sm_80"), "21"))


@pytest.mark.slow
def test_a_real_spill_fails_against_a_committed_index(project):
    project.write("k.cu", SPILLING.replace("__maxnreg__(32)", "") + storing(1))
    project.manifest('[modules.m]\nsources = "k.cu"\narchs = "sm_80"')
    project.build()
    shutil.copy(project.out / "index.json", project.root / "baseline.json")
    command = ("diff", "baseline.json", "build/kernels")
    assert project.run(*command, "--fail-on-regression").stderr.startswith("No changes")

    project.write("k.cu", SPILLING + storing(1))
    project.build()
    spilled = project.entry("m")["images"][0]["resources"]["spills"]["spill_bytes"]
    row = ["m", "spills", "sm_80", "spill_bytes", "0", f"{spilled}", f"+{spilled}", "regression"]
    text = project.run(*command)
    assert (text.stderr.splitlines()[1].split(), text.stdout) == (row, "")
    assert "2 regressions" in text.stderr
    markdown = project.run(*command, "--markdown", "--fail-on-regression", status=1)
    assert table_of(markdown.stdout)[1] == row
    assert (
        "missing.json cannot be read" in project.run("diff", "missing.json", ".", status=2).stderr
    )


def test_markdown_keeps_names_as_text_and_fits_a_comment(project):
    name = "k<a&b, '|', \"%\">\n# `x` *y* [z](w) @all \\|"
    kernels = [name, *(f"kernel{number}" for number in range(2000))]
    project.write("old.json", json.dumps(index(kernels, variants=["<b>|"])))
    project.write("new.json", json.dumps(index(kernels, variants=["<b>|"], registers=40)))
    markdown = project.run("diff", "old.json", "new.json", "--markdown").stdout
    rows = table_of(markdown)
    assert rows[1][:4] == ["m[N=<b>|]", name.replace("\n", "\\n"), "sm_80", "registers"]
    assert len(markdown) < 65_536
    assert f"{4002 - len(rows[1:]):,} more changes" in markdown


@given(st.text("ab `|\\<>&*_[]#%'\"\n\r\t\x1b", min_size=1).filter(str.strip))
def test_any_name_stays_in_its_cell(name):
    table = "\n".join(["| a | b |", "|---|---|", markdown_row([code_span(name), "next"])])
    assert table_of(table)[1:] == [[printable(name), "next"]]


def taking(*parameters, own=None):
    def listed(pairs):
        return {"a": [{"type": kind, "size": size, "offset": 0} for kind, size in pairs]}

    made = index()
    made["modules"][0]["parameters"] = listed(parameters)
    if own:
        made["modules"][0]["images"][1]["parameters"] = listed(own)
    return made


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (taking(("int*", 8), ("P", 4)), []),
        (taking((None, 8), (None, 4)), []),
        (index(), []),
        (taking(("float*", 8), ("P", 4)), [("", "(int*, P)", "(float*, P)")]),
        (taking(("int*", 8)), [("", "(int*, P)", "(int*)")]),
        (taking(("int*", 8), ("P", 8)), [("", "(int*, P [4 B])", "(int*, P [8 B])")]),
        (taking((None, 8), (None, 8)), [("", "(int*, P)", "(int*, 8 B)")]),
        (taking(("int*", 8), ("P", 4), own=[("int", 4)]), [("sm_90", "(int*, P)", "(int)")]),
    ],
)
def test_a_signature_that_is_known_to_differ_is_a_regression(new, expected):
    old = taking(("int*", 8), ("P", 4))
    found = list(compare(msgspec.convert(old, Index), msgspec.convert(new, Index)))
    assert [(each.arch, each.old, each.new) for each in found] == expected
    assert all(
        (each.kernel, each.what, each.regression) == ("a", "signature", True) for each in found
    )
