"""`batchjit show`, and what `watch` says of resources."""

import signal

import pytest

from support import READABLE, storing

HEAD = READABLE.replace('"compute_80"', '"sm_80", "sm_90a"')
SOURCE = """static_assert(N != 3, "three");
template <class T, int M> __global__ void fill(T* out) {
  asm volatile("{\\n.reg .b32 t;\\n}\\n");
  *out += N * 1000 + __CUDA_ARCH__; // the store
}
"""


@pytest.fixture
def shown(project):
    project.write("k.cu", SOURCE + storing(7, "second"))
    text = """
        [modules.k]
        sources = "k.cu"
        matrix = { N = [1, 2, 3], FAST = true }
        kernels = ["fill<int, 1>"]
        optional = true
        [profiles.lines]
        debug = "lines"
    """
    project.manifest(text, HEAD)
    return project


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "arch", "value"), [("--ptx", "compute_90a", "2900"), ("--sass", "sm_90a", hex(2900))]
)
def test_one_kernel_of_one_variant_with_its_source(compiler, shown, kind, arch, value):
    if compiler == "nvcc":
        shown.write(
            "batchjit.toml", (shown.root / "batchjit.toml").read_text() + "compiler = 'nvcc'"
        )
    flags = "k", "N=2", kind, "--arch", "90a"
    whole = shown.run("show", *flags).stdout
    assert whole.startswith(f"// k[N=2, FAST=true] {arch}\n")
    assert value in whole and "second" in whole and "the store" not in whole
    one = shown.run("show", *flags, "--kernel", "fill<int,1>", "--profile", "lines").stdout
    assert "// *out += N * 1000 + __CUDA_ARCH__; // the store\n" in one
    assert value in one and "second" not in one and ("ret;" in one or "EXIT" in one)
    assert not shown.out.exists()


@pytest.mark.slow
def test_it_shares_the_cache_with_a_build(shown):
    shown.build()
    before = shown.outputs()
    run = shown.run("show", "k", "--sass", "N=1")
    assert "0 compiled, 1 cached" in run.stderr and hex(1800) in run.stdout
    assert shown.outputs() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("kk", 2, "did you mean `k`"),
        ("k", 2, "fits 3 variants; name one:\n  N=1 FAST=true"),
        ("k N=9", 2, "the manifest has no k[N=9]"),
        ("k N", 2, "as KEY=VALUE"),
        ("k N=1 --arch 80,90", 2, "name one arch"),
        ("k N=1 --kernel secnd", 2, "did you mean `second`"),
        ("k N=3", 1, 'k.cu:1: error: static assertion failed with "three"'),
    ],
)
def test_mistakes(shown, arguments, status, said):
    run = shown.run("show", *arguments.split(), "--ptx", status=status)
    assert said in run.stderr and not run.stdout


@pytest.mark.slow
def test_watch_says_what_an_edit_did_to_the_resources(project):
    kernel = "__global__ void k(int* p) { __shared__ volatile int s[%d * N]; s[*p] = 1; }"
    project.write("k.cu", kernel % 4)
    project.manifest(
        "[modules.m]\nsources = 'k.cu'\narchs = 80\nmatrix.N = [1, 2]\noptional = true"
    )

    def after_the_summary():
        lines = iter(process.stderr.readline, "")
        assert any(line.startswith(("ok:", "failed:")) for line in lines)
        return list(iter(lines.__next__, "watching for changes; Ctrl-C stops\n"))

    with project.start("watch") as process:
        try:
            assert after_the_summary() == []
            project.write("k.cu", "broken")
            assert after_the_summary() == []
            project.write("k.cu", kernel % 8000)
            assert after_the_summary() == [
                "m[N=2] sm_80: variant left out\n",
                "m[N=1] sm_80 k: static_shared_bytes 16 to 32,000\n",
            ]
        finally:
            process.send_signal(signal.SIGINT)
