"""Which variant a request stands for, and which requests the manifest rules out."""

import pytest

from batchjit.manifest import load
from batchjit.plan import variants
from batchjit.plan.unlisted import Choices
from batchjit.snapshot import Snapshot
from batchjit_workers.protocol import View

MODULE = {
    "sources": ["{OP}.cu"],
    "matrix": {
        "OP": ["add"],
        "N": [1, 2],
        "row": [{"T": "float", "WIDE": False}, {"T": "double", "WIDE": True}],
        "TEXT": ['"a/b.h"'],
    },
    "exclude": [{"N": 2, "T": "double"}],
    "kernels": [{"name": "k<{E}, {V}>", "matrix": {"E": ["int"], "V": [1]}, "where": ["V <= N"]}],
}


@pytest.fixture
def choices(tmp_path):
    for name in ("add.cu", "mul.cu", "inner/add.cu"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("")
    origin = load.origin({"name": "test", "modules": {"m": MODULE}}, tmp_path)
    (module,) = load.load(origin.path, table=origin.table).modules
    sources = variants.Sources(module, Snapshot(View(str(tmp_path), {})))
    return Choices(module, sources)


def test_keys_that_are_left_out_take_the_one_value_that_fits(choices):
    variant = choices.variant({"N": "9", "T": "double", "OP": "mul"})
    assert variant.values == {"OP": "mul", "N": "9", "T": "double", "WIDE": True, "TEXT": '"a/b.h"'}
    assert (variant.sources, variant.unlisted) == (["mul.cu"], True)
    listed = choices.variant({"N": "2"})
    assert (listed.values["WIDE"], listed.unlisted) == (False, False)


@pytest.mark.parametrize(
    "text", ["-3", "1.5e-3f", "unsigned long", "a::B<c::_8, 2>", "(1 << 4) % 3", "const int*"]
)
def test_numbers_names_types_and_arithmetic_are_values(choices, text):
    assert choices.variant({"N": text, "T": "float"}).values["N"] == text


@pytest.mark.parametrize(
    "text",
    [
        "",
        " 1",
        "1\n#error",
        "1\\",
        '"x.h"',
        "<x>",
        "../x",
        "x.h",
        "1/*",
        "1;",
        "{}",
        "<%",
        "a %: b",
        "_Pragma(S(x))",
        "1) + f(2",
        "é",
        "1" * 2001,
    ],
)
def test_a_value_cannot_carry_a_directive_a_statement_or_a_path(choices, text):
    with pytest.raises(LookupError, match="must be a number, a name, a type or arithmetic"):
        choices.variant({"N": "1", "T": "float", "TEXT": text})


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"N": "9"}, "fits 2 variants; give T, WIDE too"),
        ({"N": "2", "T": "double", "WIDE": "true"}, "`exclude` rules it out"),
        ({"N": "9", "T": "float", "WIDE": "0"}, "WIDE is true or false in the matrix"),
        ({"N": "9", "T": "float", "WIDE": "True"}, "WIDE is true or false in the matrix"),
        ({"N": "false", "T": "float"}, "N is never true or false in the matrix; give 0"),
        ({"N": "2", "OP": "inner/add"}, "OP names a file"),
        ({"N": "2", "OP": "*"}, "OP names a file"),
        ({"N": "2", "OP": "sub"}, "`sub.cu` does not exist"),
    ],
)
def test_a_refusal_gives_its_reason(choices, wanted, message):
    with pytest.raises(LookupError, match=message):
        choices.variant(wanted)


def test_an_instantiation_must_be_plain_and_meet_its_tables_conditions(choices):
    variant = choices.variant({"N": "2"})
    for name in ("k<pair<int, int>, 2>", "ns::other<9, 9>"):
        choices.check_kernel(variant, name)
    for name in ("k<short,3>", "k<pair<int, int>, 3>"):
        with pytest.raises(LookupError, match="`where` asks for V <= N"):
            choices.check_kernel(variant, name)
    for name in ("k<int>\n#error <>", "k<int>; k<int>", "f(), k<int>", "k<int> + 1"):
        with pytest.raises(LookupError, match="write a template and its arguments"):
            choices.check_kernel(variant, name)


def test_a_request_tests_only_the_combinations_that_it_leaves_open(tmp_path, monkeypatch):
    space = {key: range(50) for key in "ABC"} | {"T": ["float"]}
    module = {"code": "//", "matrix": space, "where": ["A == B", "B == C"]}
    (module,) = load.load(
        "m", table={"name": "t", "modules": {"m": load.document.copied("m", module)}}
    ).modules
    choices = Choices(module, variants.Sources(module, Snapshot(View(str(tmp_path), {}))))
    tested = []
    monkeypatch.setattr(module.matrix, "excludes", tested.append)
    assert not choices.variant({"A": "7", "B": "7", "C": "7", "T": "float"}).unlisted
    assert choices.variant(dict.fromkeys("ABC", "99") | {"T": "int"}).unlisted
    assert choices.variant({"A": "7", "B": "7"}).texts == dict.fromkeys("ABC", "7") | {"T": "float"}
    assert len(tested) == 1 + 1 + 51
