"""`where`."""

import json
import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import batchjit
from batchjit.manifest.document import Node
from batchjit.manifest.matrix import Matrix
from support import storing

K = "[modules.k]\nsources = 'k.cu'\narchs = 80\n"


def matrix(where, **axes):
    return Matrix(Node("m.toml", "", {"matrix": axes, "where": where}).table())


def built(plan):
    return [" ".join(job.variant.values()) for job in plan.fatbins]


def test_only_what_meets_every_condition_is_built(planned):
    axes = "matrix = { R = [16, 32, 64], C = [16, 32], T = [1, 2] }\n"
    plan = planned(K + axes + "where = ['R == C * T', 'R * C <= 1024']")
    assert built(plan) == ["16 16 1", "32 16 2", "32 32 1"]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("V == 'float'", ["float"]),
        ("V in [16, 0.5]", ["16", "0x10", "0.5"]),
        ("V == '16'", ["16", "0x10"]),
        ("V == true", [True]),
        ("not V", [False]),
        # C reads this as 8 and Python refuses it, so it stays text.
        ("V in ('010', 8, 10)", ["010"]),
    ],
)
def test_values_of_each_type(where, kept):
    every = matrix(where, V=["float", 16, "0x10", 0.5, True, False, "010"])
    assert [values["V"] for values in every.expand({})] == kept


def test_values_that_the_matrix_does_not_list():
    limited = matrix(["A > 0", "64 % A == 0"], A=[1])
    assert [limited.unmet({"A": a}) for a in ("32", "0", "7")] == [None, "A > 0", "64 % A == 0"]


def test_a_table_of_kernels_sees_the_modules_keys(planned):
    table = "{ name = 'k<{M}>', matrix.M = [1, 2, 3], where = 'M > N' }"
    plan = planned(K + f"matrix.N = [1, 2]\nkernels = [{table}]")
    assert [job.recipe.expressions for job in plan.compiles] == [("k<2>", "k<3>"), ("k<3>",)]


def test_each_source_gives_a_key(project, planned):
    project.write("j.cu", storing(1))
    text = "each_source = true\nmatrix.N = [1, 2]\nwhere = '''source == 'k' or N == 2'''"
    assert built(planned(K.replace("k.cu", "*.cu") + text)) == ["k 1", "j 2", "k 2"]


def test_the_limits_count_what_is_left(planned):
    axes = f"matrix = {{ A = {list(range(200))}, B = {list(range(200))} }}\n"
    archs = K.replace("80", "'75 80 86 87 89 90'")
    assert built(planned(archs + axes + "where = 'A + B == 1'")) == ["0 1", "1 0"]


@pytest.mark.parametrize(
    ("where", "said"),
    [
        ("SIZ > 1", r"batchjit.toml:7: modules.k.where\[0\]: `SIZ` .* did you mean `SIZE`"),
        ("SIZE > 1 && SIZE < 3", "write `and`, `or` and `not`"),
        ("SIZE = 1", "not a condition"),
        ("open('made', 'w')", r"`open\('made', 'w'\)` cannot stand"),
        ("SIZE.real", "cannot stand"),
        ("SIZE is 1", "cannot stand"),
        ("[SIZE] * 9", "cannot stand"),
        ("SIZE in [0] < 1", "cannot stand"),
        ("E in 'int'", "`in` needs a list"),
        ("8 % SIZE == 0", "divides by zero for SIZE=0"),
        ("E * 9", "the text `int` as a number for E=int"),
        ("E < 9", "the text `int` as a number"),
        ("SIZE == 0 or 2", "`2` is compared with nothing"),
        ("E == 'long' or 'short'", "`'short'` is compared with nothing"),
        ("SIZE > 1 & SIZE < 3", "`1 & SIZE` would be worked out before"),
        ("~(SIZE == 0)", "`~` for `not`"),
        ("9 ** 9 ** 9 ** 9", "more than 128 bits"),
        ("1 << 10 ** 30", "more than 128 bits"),
        ("1.5 & 1", "has no answer"),
        ("(-1) ** 0.5 > 0", "has no answer"),
        ("X > 0", "a row of the matrix has no `X`"),
        pytest.param("-" * 900 + "1", "nested more than", id="deep"),
        pytest.param("1" * 1001, "longer than 1,000", id="long"),
        ("SIZE > 5", "modules.k.where: no variant meets"),
    ],
)
def test_mistakes(planned, where, said):
    axes = "matrix = { SIZE = [0, 2], rows = [{ E = 'int' }, { E = 'int', X = 1 }] }\n"
    with pytest.raises(batchjit.ConfigError, match=said):
        planned(K + axes + f'where = [\n"{where}"]')


AXES = "matrix = { E = ['int', 'Pair<1, 2>'], W = ['8u', '16u'], N = [1, '0x10'], ON = true }\n"


@pytest.mark.parametrize(
    ("where", "said"),
    [
        ("E != 'itn'", r"^\S*batchjit.toml:6: modules.k.where: .* `E` the value `itn`.* `int`\?"),
        ("'Pair<1,2>' != E", r"did you mean `Pair<1, 2>`\?"),
        ("W != 16", r"`W` the value `16`.* did you mean `16u`\?"),
        ("N not in [1, -1, 1 << 5]", "`N` the value `-1` or `1 << 5`,"),
        ("N == 1 or not (0 < N == 2)", "`N` the value `2`"),
        ("'long' not in (E, W)", "`E` the value `long`"),
        ("ON != 'yes'", "`ON` the value `yes`"),
    ],
)
def test_a_value_that_the_key_never_has_is_a_warning(planned, where, said):
    assert built(planned(K + AXES + f'where = "{where}"'))
    (warning,) = planned.notices
    assert re.search(said, warning)


def test_other_comparisons_draw_no_warning(planned):
    fine = ["N != 16", "N in ['1', 2 ** 4]", "N < 7", "N % 4 != 3", "ON == 1", "E != W", "1 != 2"]
    fine += ["'int' in [W, E]", "3 not in [N, N + 1]", "N not in []", "true != 5"]
    assert built(planned(K + AXES + f"where = {json.dumps(fine)}"))
    assert planned.notices == []


def test_the_warning_covers_tables_of_kernels_and_the_names_of_sources(planned):
    table = "{ name = 'k<{M}>', matrix.M = [1, 2], where = ['M != 3', 'N != 4', 'M != 2'] }"
    where = """where = ["source != 'j'", "source == 'k'"]"""
    planned(K + f"each_source = true\nmatrix.N = 1\nkernels = [{table}]\n{where}")
    named = [re.search(r"gives `(\w+)` the value `(\w+)`", each) for each in planned.notices]
    assert [each.groups() for each in named] == [("source", "j"), ("M", "3"), ("N", "4")]


def test_the_warning_comes_before_the_error_that_no_variant_is_left(planned):
    with pytest.raises(batchjit.ConfigError, match="no variant meets"):
        planned(K + AXES + """where = "E == 'itn'" """)
    assert "did you mean `int`" in planned.notices[0]


def test_a_huge_space_is_refused_unexpanded(planned):
    axes = "".join(f"matrix.A{n} = [1, 2, 3, 4]\n" for n in range(30))
    with pytest.raises(batchjit.ConfigError, match="20,000,000 steps of `where`"):
        planned(K + axes + "where = 'A0 == 0'")


OPERATORS = "+ - * / // % == != < <= > >= and or"
EXPRESSIONS = st.recursive(
    st.sampled_from(["A", "B", "0", "1", "3", "0.5"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS.split()), inner),
        st.builds("({} < {} <= {})".format, inner, inner, inner),
        st.builds("({} not in [{}, 2])".format, inner, inner),
        st.builds("({} {})".format, st.sampled_from(["not", "-"]), inner),
    ),
    max_leaves=8,
)


@given(EXPRESSIONS, st.integers(-4, 4), st.integers(-4, 4))
def test_a_condition_means_what_it_means_in_python(text, a, b):
    try:
        ours, values = matrix(text, A=1, B=1), {"A": str(a), "B": str(b)}
    except batchjit.ConfigError as error:
        assume("is compared with nothing" not in str(error))
        raise
    try:
        expected = bool(eval(text, {"A": a, "B": b}))
    except ZeroDivisionError:
        with pytest.raises(batchjit.ConfigError, match="divides by zero"):
            ours.unmet(values)
    else:
        assert (ours.unmet(values) is None) == expected
