"""Reading and planning. These run in this process, since they compile nothing."""

import contextlib
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchjit
from batchjit import options
from batchjit.api import BuildOptions
from batchjit.cache.store import Store
from batchjit.manifest import load
from batchjit.plan import aliases, planner, variants
from batchjit.run.compilers import Compilers
from batchjit.snapshot import Snapshot
from batchjit.toolchain import archs, installation
from support import READABLE, ROOT, storing

HEAD = 'name = "test"\n'
K = "[modules.k]\nsources = 'k.cu'\n"


@pytest.fixture
def planned(project):
    project.write("k.cu", storing(1))

    def make(text, head=HEAD, **given):
        if text is not None:
            project.manifest(text, head)
        chosen = options.resolve({"cache_dir": project.cache, **given})
        make.notices = []
        manifest = load.load(load.find(str(project.root)), chosen.profile)
        found, store = installation.find(None), Store(chosen.cache_dir, 1 << 30, pytest.fail)
        with contextlib.closing(Compilers(found, store, chosen)) as compilers:
            snapshot = Snapshot(aliases.view_of(manifest, found))
            return planner.make(
                manifest, chosen, compilers.toolchain, snapshot, make.notices.append
            )

    return make


def arch_names(made):
    return {job.module.name: [str(arch) for arch in job.archs] for job in made.fatbins}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("sm_90a", "sm_90a"),
        ("90A", "sm_90a"),
        ("9.0a", "sm_90a"),
        ("90", "sm_90"),
        ("10.0f 12.0", "sm_100f sm_120"),
        ("8.6+PTX", "sm_86 compute_86"),
        ("90-real;90-virtual", "sm_90 compute_90"),
        ("SM_80, sm80 8.0,Compute_80 lto_80", "sm_80 compute_80 lto_80"),
        ("all-major", "sm_75 sm_80 sm_90 sm_100 compute_100"),
    ],
)
def test_arch_spellings(written, meant):
    resolved = archs.resolve(archs.parse(written), [75, 80, 86, 90, 100, 103])
    assert " ".join(map(str, resolved)) == meant


def test_an_arch_list_replaces_the_default_but_filters_a_modules_own(planned):
    text = f"""[defaults]\narchs = [8.0, 89]\n{K}
        [modules.own]\nsources = 'k.cu'\narchs = "sm_80 sm_90a"
        [modules.other]\nsources = 'k.cu'\narchs = 86
        [profiles.hopper]\narchs = "9.0"
    """
    everything = {"k": ["sm_80", "sm_89"], "own": ["sm_80", "sm_90a"], "other": ["sm_86"]}
    assert arch_names(planned(text)) == everything
    for chosen in ({"arch": "9.0"}, {"profile": "hopper"}):
        assert arch_names(planned(text, **chosen)) == {"k": ["sm_90"], "own": ["sm_90a"]}
        assert "skipping other" in planned.notices[0]


def test_settings_merge(planned):
    text = """
        [defaults]
        archs = 80
        options = ["--use_fast_math"]
        include_dirs = ["base"]
        defines = { A = 1, B = 2, GONE = true }
        limits = { registers = 32, stack_bytes = 0 }
        [modules.k]
        sources = "k.cu"
        options = ["-Xptxas", "-O2"]
        include_dirs = "./own/"
        defines = ["B=3", "SQUARE(x)=((x)*(x))", "FLAG", "EMPTY="]
        limits = { registers = false }
        std = 20
        [profiles.p]
        defines = { A = 1.5, GONE = false }
        include_dirs = ["top"]
    """
    (job,) = planned(text, profile="p").compiles
    assert [each for each in job.recipe.options if not each.startswith("-I<")] == [
        *("-arch=sm_80", "-std=c++20", "-Xptxas=-v", "-Itop", "-Iown", "-Ibase"),
        *("-DA=1.5", "-DB=3", "-DSQUARE(x)=((x)*(x))", "-DFLAG=1", "-DEMPTY="),
        *("--use_fast_math", "-Xptxas=-O2"),
    ]
    assert job.module.settings.limits == {"registers": None, "stack_bytes": 0}


def test_values_that_go_together_and_template_matrices(planned):
    text = """
        matrix.tile = [{ M = 128, STAGES = [3, 4] }, { M = 64, STAGES = 2 }]
        matrix.FAST = [true, false]
        exclude = [{ M = 64, FAST = true }, { STAGES = [4], FAST = "false" }]
        macros = ["FAST"]
        kernels = [{ name = "g<{M}, {STAGES}, {FAST}, {T}>", matrix.T = ["int", "float"], exclude = { T = "int", M = 64 } }]
    """
    jobs = planned(K + text, READABLE).compiles
    assert [(job.recipe.macros, job.recipe.expressions) for job in jobs] == [
        ((("FAST", "1"),), ("g<128, 3, true, int>", "g<128, 3, true, float>")),
        ((), ("g<128, 3, false, int>", "g<128, 3, false, float>")),
        ((("FAST", "1"),), ("g<128, 4, true, int>", "g<128, 4, true, float>")),
        ((), ("g<64, 2, false, float>",)),
    ]


def test_globs_each_source_and_placeholders(project, planned):
    for name in ("src/b.cu", "src/a.cu", "src/deep/c.cu", "odd[1].cu"):
        project.write(name, storing(name.count("/")))
    text = """
        [modules.each]
        sources = "src/**/*.cu"
        each_source = true
        exclude = [{ source = "b" }]
        [modules.picked]
        sources = "{FILE}.cu"
        matrix.FILE = ["k", "odd[1]"]
        macros = []
    """
    made = planned(text, READABLE)
    assert [(job.variant, job.needs[0].recipe.source) for job in made.fatbins] == [
        ({"source": "a"}, "src/a.cu"),
        ({"source": "c"}, "src/deep/c.cu"),
        ({"FILE": "k"}, "k.cu"),
        ({"FILE": "odd[1]"}, "odd[1].cu"),
    ]


def test_a_job_that_modules_share_is_planned_once(planned):
    made = planned(K + K.replace("modules.k", "modules.twin"), READABLE)
    assert (len(made.fatbins), len(made.compiles)) == (2, 1)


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


def test_a_hundred_thousand_compiles_are_allowed(planned):
    text = K + f"archs = '75 80 86 89 90'\nmatrix = {{ A = {[*range(100)]}, B = {[*range(200)]} }}"
    assert len(planned(text).compiles) == 100_000


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"jobs": 0}, "--jobs"),
        ({"max_memory": "lots"}, "--max-memory: `lots` is not a size"),
        ({"shard": "0/3"}, "I from 1 to N"),
        ({"report": "/"}, "--report: / is a folder"),
        ({"timeout": "nan"}, "--timeout"),
        ({"cuda": 11}, "not a supported CUDA version"),
        ({"module": "kk"}, "did you mean `k`"),
        ({"profile": "debug"}, "no profile `debug`"),
        ({"no_cache": True, "shard": "1/2"}, "--shard needs the cache"),
    ],
)
def test_bad_options(planned, given, said):
    with pytest.raises(batchjit.ConfigError, match=said):
        planned(K, **given)


def test_each_flag_is_a_keyword_and_is_in_the_manual():
    flags = {name: flag for name, flag in options.FLAGS.items() if flag.help}
    assert BuildOptions.__annotations__.keys() - {"on_event"} == flags.keys()
    manual = (ROOT / "docs/commands.md").read_text()
    for name, flag in flags.items():
        assert f"`{options.spelled(name)}" in manual
        assert f"`{flag.variable}`" in manual or not flag.variable


def test_a_flag_wins_over_its_variable(monkeypatch):
    monkeypatch.setenv("BATCHJIT_JOBS", "3")
    monkeypatch.setenv("BATCHJIT_ARCHS", "8.0;9.0+PTX")
    monkeypatch.setenv("BATCHJIT_PROFILE", "")
    chosen = options.resolve({"jobs": "5", "pch_heap": "64MiB", "max_memory": "8G"})
    assert (chosen.jobs, len(chosen.arch), chosen.profile) == (5, 3, None)
    assert (chosen.pch_heap, chosen.max_memory) == (64 << 20, 8 << 30)
    monkeypatch.setenv("BATCHJIT_JOBS", "many")
    with pytest.raises(batchjit.ConfigError, match="BATCHJIT_JOBS"):
        options.resolve({})


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(st.text("ab.-/ ", min_size=1), st.text("ab.-/_ é", max_size=200)), unique=True
    )
)
def test_file_names_are_safe_short_and_distinct(pairs):
    stems = [variants.file_stem(module, {"K": value}) for module, value in pairs]
    assert len(set(stems)) == len(stems)
    assert all(len(stem) < 140 and stem.isascii() and not {"/", " "} & set(stem) for stem in stems)
    assert not any(stem.startswith((".", "-")) for stem in stems)


@settings(max_examples=100)
@given(
    st.dictionaries(st.sampled_from("ABC"), st.lists(st.integers(0, 3), min_size=1), min_size=1),
)
def test_a_matrix_is_the_product_of_its_axes_less_the_excluded(axes):
    first = next(iter(axes))
    dropped = axes[first][-1]
    text = "".join(f"matrix.{key} = {values}\n" for key, values in axes.items())
    top = load.document.parse("m.toml", f"{text}exclude = [{{ {first} = {dropped} }}]".encode())
    rows = [row for row in itertools.product(*axes.values()) if row[0] != dropped]
    expected = [dict(zip(axes, map(str, row), strict=True)) for row in rows]
    assert list(load.Matrix(top.table()).expand({})) == expected


def test_defines_give_the_default_for_a_key_that_a_row_lacks(planned):
    made = planned(K + "defines.S = 1\nmatrix.rows = [{ M = 1, S = 3 }, { M = 2 }]", READABLE)
    assert [dict(job.recipe.macros)["S"] for job in made.compiles] == ["3", "1"]
