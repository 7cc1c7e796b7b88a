"""From a manifest to jobs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchjit.plan import variants
from support import READABLE, storing

K = "[modules.k]\nsources = 'k.cu'\n"


def arch_names(made):
    return {job.module.name: [str(arch) for arch in job.archs] for job in made.fatbins}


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


@pytest.mark.slow
def test_a_hundred_thousand_compiles_are_allowed(planned):
    text = K + f"archs = '75 80 86 89 90'\nmatrix = {{ A = {[*range(100)]}, B = {[*range(200)]} }}"
    assert len(planned(text).compiles) == 100_000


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


def test_defines_give_the_default_for_a_key_that_a_row_lacks(planned):
    made = planned(K + "defines.S = 1\nmatrix.rows = [{ M = 1, S = 3 }, { M = 2 }]", READABLE)
    assert [dict(job.recipe.macros)["S"] for job in made.compiles] == ["3", "1"]
