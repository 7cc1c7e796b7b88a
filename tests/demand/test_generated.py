"""`compile` and `compile_all`, and the bare images of what they give."""

import contextlib
import gc
import math
import operator
import re
import runpy
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import batchjit
from demand.helpers import Watched, run, stored
from support import CONFIGS, HALF, storing, wait_for

TEMPLATE = "template <int N> __global__ void fill(int* out) { *out = N + STEP; }"


@pytest.fixture
def watched(project):
    project.manifest("include_dirs = ['inc']\ndefines = { STEP = 100 }")
    project.write("inc/base.h", "#define BASE 10\n")
    return Watched(project)


def pchs(project):
    return list(project.cache.glob("*/*.pch"))


def test_a_string_is_a_module_under_the_defaults(compiler, project):
    project.manifest("include_dirs = ['inc']\ndefines = { STEP = 100, OFF = 1 }")
    project.write("inc/base.h", "#define BASE 10\n")
    library = Watched(project).library
    code = f"#include <base.h>\n#ifndef OFF\n{storing('TWICE(BASE) + STEP + N')}#endif\n"
    module = library.compile(code, defines={"N": 3, "OFF": False, "TWICE(x)": "2 * x"})
    assert (stored(module), module.kernels, module.variant) == ([123], ("k",), {})
    module = library.compile(TEMPLATE, kernels=["fill<1>"], defines=["STEP=5"])
    assert (stored(module), module.symbol("fill<2>")) == ([6], "_Z4fillILi2EEvPi")
    assert library.modules() == []


def test_its_defines_rank_as_a_modules_do(project):
    head = 'name = "test"\n[defaults]\ncompress = "none"\noptions = ["-UB", "-DB=20"]\n'
    code, defines = storing("A + B + C"), {"A": 1, "B": 10, "C": 100}
    project.manifest(
        f"[modules.k]\ncode = '''{code}'''\ndefines = {{ A = 1, B = 10, C = 100 }}", head
    )
    library = Watched(project, define=["A=2"]).library
    assert stored(library.compile(code, defines=defines)) == stored(library.module("k")) == [122]


def test_many_come_in_their_order_and_hit_when_asked_for_alone(project, watched):
    sources = [storing(1), {"code": TEMPLATE, "kernels": ["fill<2>"]}, storing(3), storing(1)]
    modules = watched.library.compile_all(iter(sources))
    assert ([stored(each) for each in modules], watched.compiled) == ([[1], [102], [3], [1]], 3)
    assert modules[0] is modules[3] is watched.library.compile(storing(1))
    assert watched.library.compile_all([]) == []
    other = Watched(project)
    assert (other.library.compile(storing(3)).data, other.compiled) == (modules[2].data, 0)


def test_threads_get_one_module_for_one_string(watched):
    with ThreadPoolExecutor(4) as threads:
        modules = list(threads.map(watched.library.compile, [storing(n % 2) for n in range(8)]))
    assert ([stored(each) for each in modules], len(set(modules))) == ([[0], [1]] * 4, 2)


def test_an_error_has_the_strings_place_and_line_even_if_modules_are_optional(project):
    project.manifest("optional = true\nlimits = { static_shared_bytes = 8 }")
    library = Watched(project).library
    with pytest.raises(batchjit.BuildError, match='<code>:2: error: identifier "b" is undefined'):
        library.compile("\n" + storing("b"))
    with pytest.raises(batchjit.BuildError, match="<code 1>:3: error: identifier"):
        library.compile_all([storing(1), "\r\n\r\n" + storing("b")])
    with pytest.raises(batchjit.BuildError, match="static_shared_bytes"):
        Watched(project, arch="sm_80").library.compile(
            storing("0; __shared__ volatile int s[9]; s[out[1]] = 1")
        )


@pytest.mark.parametrize(
    "text",
    [
        "__global__ void a() {",
        '__global__ void k() { asm("bogus;"); }',
        '#include "t.h"\n__global__ void k() { g(1); }',
        storing("0; __shared__ volatile int s[9]; s[out[1]] = 1"),
    ],
)
def test_an_error_outside_the_text_names_the_first_string_that_has_it(project, text):
    project.manifest("limits = { static_shared_bytes = 8 }")
    project.write("t.h", "template <class T> __device__ void g(T t) { t.x(); }")
    with pytest.raises(batchjit.BuildError, match="in <code 1> sm_80") as raised:
        Watched(project, arch="sm_80").library.compile_all([storing(1), text, text])
    assert "inline.cu" not in str(raised.value)


def test_numpys_scalars_can_be_defines(watched):
    code = storing("(int)(2 * F) + YES\n#ifdef NO\n+ 100\n#endif\n")
    defines = {"F": numpy.float32(2.5), "YES": numpy.True_, "NO": numpy.False_}
    assert stored(watched.library.compile(code, defines=defines)) == [6]


def test_defines_that_are_spelled_differently_get_their_own_modules(watched):
    code = "#define Q(x) #x\n#define TEXT(x) Q(x)\n" + storing("TEXT(V)[0] * 10 + sizeof(TEXT(V))")
    texts = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan, "0": 0, "0.0": 0.0, "-0.0": -0.0}
    sources = [{"code": code, "defines": {"V": value}} for value in texts.values()]
    found = [stored(each) for each in watched.library.compile_all(sources)]
    assert found == [[ord(text[0]) * 10 + len(text) + 1] for text in texts]


@pytest.mark.slow
def test_debug_info_and_a_line_directive_for_a_profiler_keep_the_pch(project):
    project.manifest("debug = 'lines'")
    watched = Watched(project, jobs=1)
    for number in range(3):
        code = f'{HALF}#line 3 "/saved/{number}.cu"\n{storing(number)}'
        image = watched.library.compile(code).image()
    assert b'"/saved/2.cu"' in image
    assert uses(watched) == [None, "created", "used"]
    assert image == Watched(project, no_cache=True, no_pch=True).library.compile(code).image()


@pytest.mark.parametrize(
    ("sources", "kind", "message"),
    [
        ("//", TypeError, "for one source, call compile"),
        ([b"//"], TypeError, "<code 0>: `code` takes a str of CUDA C\\+\\+, not bytes"),
        ([{"code": "", "kernel": "k"}], TypeError, "did you mean `kernels`"),
        (["", {"code": "", "defines": {"a b": 1}}], batchjit.ConfigError, "<code 1>: defines"),
        ([{"code": "", "kernels": [3]}], batchjit.ConfigError, "kernels.0.: expected some text"),
        (["\0"], batchjit.ConfigError, "holds a NUL"),
        (["//\udc80"], batchjit.ConfigError, "<code 0>: .* is not valid Unicode"),
        ([{"code": "", "defines": {"\udc80": 1}}], batchjit.ConfigError, "not valid Unicode"),
        ([{"code": "", "defines": {"A"}}], TypeError, "takes a dict or a list, not set"),
        ([{}], TypeError, "<code 0>: `code` is missing"),
    ],
)
def test_bad_input_is_refused(watched, sources, kind, message):
    with pytest.raises(kind, match=message):
        watched.library.compile_all(sources)


def test_a_module_lasts_as_long_as_it_is_held_or_until_its_header_changes(project, watched):
    library, code = watched.library, "#include <base.h>\n" + storing("BASE")
    module = library.compile(code)
    assert not library.reload()
    project.write("inc/base.h", "#define BASE 20\n")
    assert library.compile(code) is module
    assert library.reload()
    module = library.compile(code)
    assert stored(module) == [20]
    held = weakref.ref(module)
    del module
    assert held() is None


def test_an_edit_outdates_only_the_modules_of_a_request_that_read_the_file(project):
    project.manifest("[modules.k]\nsources = '{OP}.cu'\nmatrix.OP = ['a', 'b']")
    for name in "ab":
        project.write(f"{name}.cu", "#define STEP 1\n" + TEMPLATE)
    library, texts = Watched(project).library, ['#include "a.cu"', '#include "b.cu"']
    strings = library.compile_all(texts)
    library.prefetch("k", [{"OP": "a"}, {"OP": "b"}])
    variants = [library.module("k", OP=name) for name in "ab"]
    project.write("b.cu", "#define STEP 2\n" + TEMPLATE)
    for spared, outdated in (strings, variants):
        assert spared.symbol("fill<1>") == "_Z4fillILi1EEvPi"
        with pytest.raises(LookupError, match=r"b\.cu has changed"):
            outdated.symbol("fill<1>")
    assert library.reload()
    now = [*library.compile_all(texts), *(library.module("k", OP=name) for name in "ab")]
    assert list(map(operator.is_, now, strings + variants)) == [True, False] * 2


def test_a_caught_error_keeps_no_module_alive(watched):
    def tune():
        module = watched.library.compile(storing(1))
        with contextlib.suppress(batchjit.BuildError):
            watched.library.compile(storing("missing"))
        return weakref.ref(module)

    gc.disable()
    try:
        assert tune()() is None
    finally:
        gc.enable()


def test_a_string_is_not_recorded_and_a_fork_can_compile(project):
    code = """
        import os, batchjit
        library = batchjit.jit({"name": "test"}, arch="sm_80")
        library.compile("template <int N> __global__ void k() {}").symbol("k<1>")
        if not os.fork():
            print(library.compile("__global__ void child() {}").kernels)
            os._exit(0)
        os.wait()
    """
    assert run(project, code, env={"BATCHJIT_RECORD": "seen"}) == ["('child',)"]
    assert not (project.root / "seen").exists()


def uses(watched):
    return [each["pch"] for each in watched.of("job") if each["kind"] == "compile"]


@pytest.mark.slow
def test_nobody_waits_for_the_pch_that_later_strings_and_processes_use(project, watched):
    assert stored(watched.library.compile(HALF + storing("N"), defines={"N": 1})) == [1]
    wait_for(lambda: pchs(project))
    other = Watched(project)
    for each, number in ((watched, 2), (other, 3)):
        module = each.library.compile(f"{HALF}\n{storing('N', 'other')}", defines={"N": number})
        assert stored(module) == [number]
    assert (uses(watched), uses(other)) == ([None, "used"], ["used"])


@pytest.mark.slow
def test_strings_share_the_includes_that_they_start_with(project):
    project.manifest("")
    watched = Watched(project, jobs=1)
    for number in range(4):
        project.write(f"{number}.h", f"#define N {number}\n")
        code = f'{HALF}#include "{number}.h"\n{storing("N")}'
        assert stored(watched.library.compile(code)) == [number]
    # With one core there is no room beside a request, so the second makes it.
    assert uses(watched) == [None, "created", "used", "used"]


@pytest.mark.slow
def test_without_a_cache_the_pch_lasts_as_long_as_the_program(project):
    code = f"""
        import glob, itertools, os, time, batchjit
        events = []
        library = batchjit.jit({{"name": "t"}}, arch="sm_80", no_cache=True, jobs=2, on_event=events.append)
        library.compile({HALF!r})
        while not glob.glob(os.environ["TMPDIR"] + "/*/batchjit-pch*/*.pch"):
            time.sleep(0.05)
        library.compile({HALF!r} + "__global__ void k() {{}}")
        print(events[-1]["pch"]["used"])
    """
    assert run(project, code) == ["1"]
    assert (list(project.scratch.iterdir()), pchs(project)) == ([], [])


def test_an_image_is_the_bare_cubin_or_ptx(project):
    archs = ["sm_90a", "compute_80", "sm_80"]
    module = f"[modules.{{}}]\ncode = '''{storing(77)}'''\narchs = {archs}\ncompress = '{{}}'\n"
    project.manifest(
        module.replace("{}", "bare", 1).replace("'{}'", "'none'")
        + module.replace("{}", "small", 1).replace("'{}'", "'size'")
    )
    project.build()
    built, fresh = batchjit.load(project.out), Watched(project, arch=archs).module("small")
    for each in (built.module("bare"), fresh):
        assert re.search(rb"(?s)\.target sm_80.*77;.*}\s*\Z", each.image("compute_80"))
        assert each.image("sm_80")[:4] == b"\x7fELF"
        assert b"sm_90a" in each.image("sm_90a")
        with pytest.raises(LookupError, match=r"several images; name one of .*sm_90a"):
            each.image()
        with pytest.raises(LookupError, match="no image for sm_75"):
            each.image("sm_75")
    assert built.module("bare").image("sm_80").rstrip(b"\0") == fresh.image("sm_80").rstrip(b"\0")
    with pytest.raises(LookupError, match='build with compress = "none"'):
        built.module("small").image("sm_80")


@pytest.mark.slow
def test_the_examples_kernel_takes_a_tensor_map(project):
    source = runpy.run_path(str(CONFIGS / "generated/transpose.py"))["SOURCE"]
    library = batchjit.jit({"name": "t"}, arch="compute_90", cache_dir=project.cache)
    module = library.compile(source.format(side=32, expression="x"))
    assert module.parameters("transpose")[0][:2] == ("CUtensorMap_st", 128)
    assert b"cp.async.bulk.tensor.2d" in module.image()
