"""Reading a manifest, and its mistakes."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchjit
from batchjit.manifest import load
from support import storing

K = "[modules.k]\nsources = 'k.cu'\n"


def test_pyproject_and_the_search_upward(project, monkeypatch):
    project.write("k.cu", storing(1))
    text = '[project]\nname = "p"\n[tool.batchjit]\nname = "t"\nmodules.k.sources = "k.cu"\n'
    path = project.write("pyproject.toml", text)
    inner = project.write("inner/pyproject.toml", "[project]\nname = 'batchjit-free'\n")
    monkeypatch.chdir(inner.parent)
    assert load.find(None) == str(path)
    assert load.load(str(path)).modules[0].name == "k"
    path.write_text(text + "modules.k.lot = true\n")
    with pytest.raises(batchjit.ConfigError, match=r":6: tool\.batchjit\.modules\.k\.lot: .*`lto`"):
        load.load(str(path))
    path.write_text(text + "[defaults]\narchs = 90\n")
    with pytest.raises(batchjit.ConfigError, match=r":6: defaults: .*\[tool\.batchjit\.defaults\]"):
        load.load(str(path))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (K + "source = 'k.cu'", r"batchjit.toml:4: modules.k.source: unknown key.*`sources`"),
        ("archs = 80\n" + K, r":2: archs: this is a setting; move it under \[defaults\]"),
        ("", "there are no modules"),
        ("[modules.k]", "modules.k: has nothing to build"),
        (K + "archs = ['sm_80', 'hopper']", r":4: modules.k.archs\[1\]: `hopper` is not an arch"),
        (K + "debug = 'line'", "did you mean `lines`"),
        (K + "lto = 'yes'", "expected true or false"),
        (K + "matrix.A = []", "modules.k.matrix.A: this list is empty"),
        (K + "matrix.A = [[1]]", r"matrix.A\[0\]: expected a string"),
        (K + "matrix.'a-b' = [1]", "must be a C identifier"),
        (K + 'matrix.A = ["1\\n#error"]', "line break"),
        (K + "matrix = { A = 1, t = [{ A = 2 }] }", "`A` already has values"),
        (K + "matrix.SIZE = 1\nexclude = [{ SIZ = 1 }]", "did you mean `SIZE`"),
        (K + "matrix.A = 1\nexclude = [{ A = 1 }]", "drops every variant"),
        (K + "matrix.E = ['int', 'double']\nexclude = [{ E = 'doubel' }]", "did you mean `double`"),
        (K + "matrix.SIZE = 1\nmacros = ['SIZF']", "did you mean `SIZE`"),
        (K + "matrix.SIZE = 1\nkernels = 'k<{size}>'", "did you mean `SIZE`"),
        (K + "kernels = [{ name = 'k', source = 'j.cu' }]", "not a C.. source of this module"),
        (K + "defines = ['1A=2']", "not a macro name"),
        (K + "options = ['-arch=sm_80']", "list the archs in `archs`"),
        (K + "link_options = ['-O3']", "is not linked"),
        (K + "limits.registers = -1", "whole number"),
        (K + "include_dirs = [{ package = 'no_such_package' }]", "is not installed"),
        (K + "libraries = 'cudadevtr'", "can link is `cudadevrt`"),
        (K + "archs = 80\nbase_arch = 90", "compute_90 cannot be built for sm_80"),
        (K + "[profiles.unused]\ndebug = 1", "profiles.unused.debug"),
        ("[modules.k]\nsources = 'kk.cu'", "`kk.cu` does not exist; did you mean `k.cu`"),
        ("[modules.k]\nsources = 'src/*.cu'", "no file matches"),
        (K + "matrix = {", r"batchjit.toml(:4)?: not valid TOML"),
        (K + "x = " + "[" * 5000 + "]" * 5000, "nested more than 16"),
        (K + "x" + ".x" * 100_000 + " = 1", "nested more than 16"),
        (K + "#" * (5 << 20), "larger than 4.0 MiB"),
        (K + "".join(f"matrix.A{n} = [1, 2, 3]\n" for n in range(60)), "limit of 200,000 compiles"),
    ],
    ids=lambda value: value[-40:],
)
def test_mistakes_name_the_file_the_key_and_the_fix(planned, text, said):
    with pytest.raises(batchjit.ConfigError, match=said):
        planned(text)


@settings(max_examples=100)
@given(
    st.dictionaries(st.sampled_from("ABC"), st.lists(st.integers(0, 3), min_size=1), min_size=1),
)
def test_a_matrix_is_the_product_of_its_axes_less_the_excluded(axes):
    first = next(iter(axes))
    dropped = axes[first][-1]
    text = "".join(f"matrix.{key} = {values}\n" for key, values in axes.items())
    top = load.document.parse("m.toml", f"{text}exclude = [{{ {first} = {dropped} }}]".encode())
    rows = dict.fromkeys(row for row in itertools.product(*axes.values()) if row[0] != dropped)
    expected = [dict(zip(axes, map(str, row), strict=True)) for row in rows]
    assert list(load.Matrix(top.table()).expand({})) == expected


@pytest.mark.slow
@settings(max_examples=200)
@given(
    st.lists(
        st.dictionaries(
            st.sampled_from(["A", "B", "C", "OUTER"]),
            st.lists(st.sampled_from("012"), min_size=1, max_size=2),
            min_size=1,
        ),
        max_size=12,
    )
)
def test_a_row_excludes_what_has_a_listed_value_for_each_of_its_keys(rows):
    three = list("012")
    value = {"matrix": {"A": three, "pair": [{"B": three}, {"B": "0", "C": three}]}}
    every = load.Matrix(load.Node("m.toml", "", value).table()).expand({"OUTER": "1"})
    expected = [
        values
        for values in every
        if not any(all(values.get(key) in row[key] for key in row) for row in rows)
    ]
    matrix = load.Matrix(load.Node("m.toml", "", value | {"exclude": rows}).table(), ["OUTER"])
    assert list(matrix.expand({"OUTER": "1"})) == expected


def test_the_work_of_exclude_does_not_multiply_rows_by_variants(monkeypatch):
    looks = []
    monkeypatch.setattr("batchjit.manifest.matrix.text_of", lambda text: looks.append(text) or text)
    value = {"matrix": {"A": list(range(1000))}, "exclude": [{"A": n} for n in range(500)]}
    assert len(list(load.Matrix(load.Node("m.toml", "", value).table()).expand({}))) == 500
    assert len(looks) < 5000
