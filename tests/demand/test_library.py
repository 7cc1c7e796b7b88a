"""What `batchjit.jit` compiles, what it refuses, and what it takes from the cache."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import batchjit
from demand.helpers import STORE, TEMPLATES, Watched, stored
from support import HALF, storing, wait_for


def test_a_value_outside_the_matrix_is_compiled_once(compiler, project):
    project.manifest(STORE)
    first = Watched(project)
    module = first.module("k", N=7)
    assert (stored(module), module.variant, first.compiled) == ([7], {"N": "7"}, 1)
    assert [each.size for each in module.parameters("k")] == [8]
    assert first.module("k", N="7") is module
    assert module.path.read_bytes() == module.data
    assert isinstance(first.library, batchjit.Library)
    assert first.library.modules() == ["k"]
    assert first.library.variants("k") == [{"N": "1"}, {"N": "2"}]

    second = Watched(project)
    assert (second.module("k", N=7).data, second.compiled) == (module.data, 0)
    assert [path.name for path in project.root.iterdir()] == ["batchjit.toml"]


def test_booleans_are_numpys_too_and_are_spelled_as_the_matrix_spells_them(project):
    code = f"#ifdef F\n{storing('10 + F + W')}#else\n{storing('20 + W')}#endif"
    project.manifest(f"[modules.k]\ncode = '''{code}'''\nmatrix = {{ F = true, W = 'true' }}")
    module = Watched(project).module
    assert [stored(module("k", F=each, W=False)) for each in np.arange(2) > 0] == [[20], [11]]


def test_it_shares_its_results_with_build(project):
    project.manifest(STORE)
    watched = Watched(project)
    early = watched.module("k", N=1)
    assert project.build().compiled == 1
    assert early.data == project.fatbin("k", N=1).read_bytes()
    assert watched.module("k", N=2).data == project.fatbin("k", N=2).read_bytes()
    assert watched.compiled == 1


@pytest.mark.slow
def test_a_remote_cache_serves_another_machine(project, tmp_path, known_toolchain):
    project.manifest(STORE)
    made = Watched(project, remote_cache=tmp_path / "remote").module("k", N=5)
    shutil.rmtree(project.cache)
    shutil.copytree(known_toolchain, project.cache)
    other = Watched(project, remote_cache=tmp_path / "remote")
    assert (other.module("k", N=5).data, other.compiled) == (made.data, 0)


@pytest.mark.slow
@pytest.mark.parametrize("merge", ["false", "true"])
def test_what_was_prefetched_hits_when_asked_for_alone(project, merge):
    project.manifest(f"merge = {merge}\n{STORE}")
    first, second = Watched(project), Watched(project)
    first.prefetch("k", [{"N": n} for n in (5, 6, 7, 5, 1)])
    assert (first.compiled, len(first.of("summary"))) == (4, 1)
    for watched in (first, second):
        assert [stored(watched.module("k", N=n)) for n in (7, 5, 1)] == [[7], [5], [1]]
    assert (len(first.of("summary")), second.compiled) == (1, 0)


@pytest.mark.slow
def test_later_misses_use_the_first_ones_pch_until_a_header_changes(project):
    project.write("base.h", HALF + "#define BASE 100\n")
    project.write("k.cu", '#include "base.h"\n' + storing("BASE + N"))
    project.manifest(f'[modules.k]\nsources = ["k.cu"]\nmatrix.N = [1]\n{TEMPLATES}')
    watched = Watched(project)
    assert stored(watched.module("k", N=3)) == [103]
    watched.module("t")
    wait_for(lambda: list(project.cache.glob("*/*.pch")))
    assert stored(watched.module("k", N=4)) == [104]
    project.write("base.h", HALF + "#define BASE 200\n")
    assert stored(watched.module("k", N=5)) == [205]
    uses = [e["pch"] for e in watched.of("job") if e["source"] == "k.cu"]
    assert uses == [None, "used", None]


@pytest.mark.slow
def test_a_header_that_uses_a_value_is_not_shared_with_another_value(project):
    project.write("base.h", HALF + "constexpr int base = 10 * N;\n")
    project.write("k.cu", '#include "base.h"\n' + storing("base + N"))
    project.manifest('[modules.k]\nsources = ["k.cu"]\nmatrix.N = [1]')
    watched = Watched(project)
    assert [stored(watched.module("k", N=n)) for n in (3, 4, 5)] == [[33], [44], [55]]


def test_reload_forgets_what_an_edit_has_outdated(project):
    project.write("base.h", "#define BASE 10\n")
    project.write(
        "k.cu", '#include "base.h"\n' + storing("BASE") + "template <int> __global__ void t() {}"
    )
    project.manifest(f'[modules.k]\nsources = ["k.cu"]\n{TEMPLATES}')
    watched = Watched(project)
    before, other = watched.module("k"), watched.module("t")
    assert not watched.library.reload()
    project.write("base.h", "#define BASE 20\n")
    assert watched.module("k") is before
    with pytest.raises(LookupError, match=r"base\.h has changed since .* call reload"):
        before.symbol("t<1>")
    assert watched.library.reload()
    assert (stored(before), stored(watched.module("k"))) == ([10], [20])
    assert watched.module("k").symbol("t<1>") == "_Z1tILi1EEvv"
    assert watched.module("t") is other


def test_an_unlisted_instantiation_gets_a_fatbin_of_its_own(compiler, project):
    project.manifest(TEMPLATES)
    watched = Watched(project)
    module = watched.module("t")
    assert module.symbol("fill<int,1>") == "_Z4fillIiLi1EEvPT_"
    assert (
        module.symbol("fill<short, 2>") == module.symbol("fill< short,2 >") == "_Z4fillIsLi2EEvPT_"
    )
    assert module.parameters("fill<short, 2>") == (("short*", 8, 0),)
    assert (watched.compiled, module.kernels, stored(module)) == (2, ("fill<int, 1>",), [101])
    for name in ("fil", "&fill<int, 3>"):
        with pytest.raises(LookupError, match="has no kernel"):
            module.symbol(name)
    with pytest.raises(batchjit.BuildError, match="nonsense"):
        module.symbol("fill<nonsense, 2>")


def test_linked_sources_are_asked_for_the_template_that_they_hold(project):
    project.write("a.cu", "__device__ int twice(int x) { return 2 * x + N; }")
    project.write(
        "b.cu",
        "__device__ int twice(int); template <int V> __global__ void t(int* p) { *p = twice(V); }",
    )
    project.manifest(
        '[modules.k]\nsources = ["a.cu", "b.cu"]\nmatrix.N = [1]\nkernels = [{name = "t<1>", source = "b.cu"}]'
    )
    module = Watched(project).module("k", N=30)
    assert (stored(module), module.symbol("t<5>")) == ([32], "_Z1tILi5EEvPi")


def test_a_failure_has_its_diagnostics_and_spoils_nothing(project):
    project.write("k.cu", 'static_assert(N < 9, "too many");\n' + storing("N"))
    project.manifest('[modules.k]\nsources = ["k.cu"]\nmatrix.N = [1]')
    watched = Watched(project)
    with pytest.raises(
        batchjit.BuildError, match=r"(?s)k\.cu:1: error: .*too many.*\^.*in k\[N=9\]"
    ):
        watched.module("k", N=9)
    assert not watched.of("summary")[-1]["ok"]
    assert stored(watched.module("k", N=8)) == [8]


def test_limits_bind_and_prefetch_leaves_out_optional_variants(project):
    code = 'static_assert(N != 3); extern "C" __global__ void k(int* p) { __shared__ volatile int s[N]; s[*p] = 1; *p = s[1]; }'
    project.manifest(
        f"[modules.k]\ncode = '''{code}'''\nmatrix.N = [2]\noptional = true\nlimits.static_shared_bytes = 64"
    )
    watched = Watched(project, arch="sm_80")
    watched.prefetch("k", [{"N": n} for n in (3, 4, 100)])
    assert [event["variant"]["N"] for event in watched.of("left_out")] == ["3", "100"]
    assert watched.module("k", N=4).kernels == ("k",)
    # The one that is left is in hand this time.
    watched.prefetch("k", [{"N": n} for n in (3, 4, 100)])
    with pytest.raises(batchjit.BuildError, match="no variant of k is left"):
        watched.prefetch("k", [{"N": n} for n in (3, 100)])
    for value, why in ((3, "static assertion failed"), (100, "400, over the limit of 64")):
        with pytest.raises(batchjit.BuildError, match=why):
            watched.module("k", N=value)


def test_a_refusal_compiles_nothing(project):
    project.manifest(STORE + 'where = ["N < 50"]\n' + TEMPLATES)
    watched = Watched(project)
    for name, variant, message in [
        ("kk", {}, "did you mean `k`"),
        ("k", {"M": 1}, "has no key `M`"),
        ("k", {}, "fits 2 variants; give N too"),
        ("k", {"N": 50}, "`where` asks for N < 50"),
        ("t", {"M": "1\n#include <x>"}, "must be a number, a name"),
    ]:
        with pytest.raises(LookupError, match=message):
            watched.module(name, **variant)
    with pytest.raises(TypeError, match="a dict for each variant"):
        watched.prefetch("k", {"N": [1, 2]})
    assert watched.compiled == 0


def test_a_bad_manifest_or_keyword_shows_at_once(project):
    project.manifest("[modules.k]\nsorces = []")
    with pytest.raises(batchjit.ConfigError, match="did you mean `sources`"):
        batchjit.jit(project.root)
    with pytest.raises(TypeError, match="did you mean `jobs`"):
        batchjit.jit(project.root, job=1)
    with pytest.raises(batchjit.ConfigError, match="`report` is for `build`"):
        batchjit.jit(project.root, report="r.html")
    with pytest.raises(batchjit.ConfigError, match="`root` is for a manifest given as a dict"):
        batchjit.jit(project.root, root=".")


@pytest.mark.slow
def test_a_manifest_can_be_a_dict(project):
    project.write("include/base.h", "#define BASE 10\n")
    module = {"code": '#include "base.h"\n' + storing("BASE + N"), "matrix": {"N": range(1, 3)}}
    defaults = {"archs": ("compute_80",), "compress": "none", "include_dirs": [Path("include")]}
    manifest = {"name": "test", "defaults": defaults, "modules": {"k": module}}
    given = {"root": project.root, "cache_dir": project.cache, "on_event": lambda event: None}
    assert batchjit.build(manifest, depfile=project.root / "k.d", **given).compiled == 2
    assert project.value("k", N=2) == 12
    assert "<manifest>" not in (project.root / "k.d").read_text()

    library = batchjit.jit(manifest, arch="compute_80", **given)
    module["code"] = "nonsense"
    assert stored(library.module("k", N=5)) == [15]
    with pytest.raises(batchjit.BuildError, match="this declaration has no"):
        batchjit.build(manifest, **given)
    for wrong, message in [
        ({"N": [None]}, r"<manifest>: modules\.k\.matrix\.N\[0\]: expected a string"),
        ({1: 2}, "the key 1 is not text"),
        (manifest, "nested more than"),
    ]:
        module["matrix"] = wrong
        with pytest.raises(batchjit.ConfigError, match=message):
            batchjit.build(manifest, **given)


def test_it_warns_of_what_a_build_warns_of(project):
    project.write("k.cu", "#include <cstdint>\n__device__ int_fast16_t f();\n" + storing(1))
    project.manifest("[modules.k]\nsources = 'k.cu'")
    watched = Watched(project)
    watched.module("k")
    (warning,) = watched.of("diagnostic")
    assert "`int_fast16_t` has 2 bytes" in warning["message"]
    assert [each["message"] for each in project.build().events("diagnostic")] == [
        warning["message"]
    ]


@pytest.mark.parametrize("call", ["build", "jit"])
@pytest.mark.parametrize("manifest", [None, {"name": "test"}])
def test_a_removed_current_folder_is_a_config_error(tmp_path, monkeypatch, call, manifest):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    with pytest.raises(batchjit.ConfigError, match="the current folder has been removed"):
        getattr(batchjit, call)(manifest)
