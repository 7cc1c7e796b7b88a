"""The options of a build."""

import pytest

import batchjit
from batchjit import options
from batchjit.api import BuildOptions
from support import ROOT, storing

K = "[modules.k]\nsources = 'k.cu'\n"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"jobs": 0}, "--jobs"),
        ({"max_memory": "lots"}, "--max-memory: `lots` is not a size"),
        ({"shard": "0/3"}, "I from 1 to N"),
        ({"report": "/"}, "--report: / is a folder"),
        ({"depfile_target": "x"}, "--depfile-target needs a depfile"),
        ({"depfile": "d", "depfile_target": "x\ny"}, "--depfile-target: write a name on one line"),
        ({"define": ["A", "1B=2"]}, "--define: `1B` is not a macro name"),
        ({"define": "A=1\n#error"}, "--define: a line break"),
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
    assert BuildOptions.__annotations__.keys() - {"on_event", "root"} == flags.keys()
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


def test_a_macro_on_the_command_line_wins_over_all_but_a_matrix(project):
    project.write("k.cu", storing("A + B + F(C) + N"))
    text = "defines = { A = 1, C = 5 }\noptions = ['-DB=2']\nmatrix.N = 1000\n"
    project.manifest(K + text + "[profiles.p]\ndefines.A = 3")
    flags = "--profile", "p", "-D", "A=7", "-DA=100", "-DB", "-D", "F(x)=(x * 2)"
    run = project.build(*flags)
    assert project.value("k") == 1111 and not run.events("diagnostic")
    run = project.build(*flags, "-DN=0", "-DC=10")
    assert project.value("k") == 1121 and "-D N does not replace the values" in run.stderr


def test_a_define_wins_wherever_the_options_hold_its_macro(compiler, project):
    project.write("k.cu", storing("A + B + C"))
    project.write("more.txt", "-DC=3")
    lists = "'-DA=1,B=20', '-Xcompiler', '-DA=2'" if compiler == "nvcc" else "'-DA=1', '-DB=20'"
    project.manifest(f"[modules.k]\nsources = 'k.cu'\noptions = [{lists}, '-optf=more.txt']")
    run = project.build("-DA=100", "-DC=5")
    assert (project.value("k"), run.events("diagnostic")) == (125, [])
