"""Each way of multiplying work meets a limit, before any job is made."""

import pytest

import batchjit
from batchjit.plan import planner, size


def axes(*sizes):
    return "".join(f"matrix.A{n} = {list(range(count))}\n" for n, count in enumerate(sizes))


KERNELS = f"kernels = [{{ name = 'k<{{N}}>', matrix.N = {list(range(1000))} }}]\n"
WAYS = {
    "archs": ("sources = 'k.cu'\narchs = [80, 86, 90]\n" + axes(300, 300), "compiles"),
    "base_arch": ("sources = 'k.cu'\narchs = [80, 86, 90]\nbase_arch = 80\n" + axes(300, 300), "images"),
    "a glob with a key": ("sources = '{D}/*.cu'\nmatrix.D = 'src'\nmacros = []\n" + axes(100, 100), "compiles"),
    "each prebuilt file": ("sources = 'src/*.ptx'\neach_source = true\n" + axes(100, 100), "images"),
    "link inputs": ("sources = 'src/*.ptx'\n" + axes(300, 300), "inputs of images"),
    "kernels of each source": ("sources = 'src/*.cu'\neach_source = true\n" + KERNELS + axes(30), "kernel names"),
    "keys with one value": ("sources = 'k.cu'\n" + axes(300, 300, *[1] * 200), "matrix values"),
    "modules": (f"sources = 'k.cu'\n{axes(400, 400)}[modules.j]\nsources = 'k.cu'\n{axes(400, 400)}", "compiles"),
}  # fmt: skip


@pytest.mark.parametrize("way", WAYS)
def test_a_build_past_a_limit_is_refused_unplanned(project, planned, monkeypatch, way):
    for number in range(50):
        project.write(f"src/{number}.cu", "")
        project.write(f"src/{number}.ptx", "")
    monkeypatch.setattr(planner.ModulePlanner, "wanted", lambda *_: pytest.fail("a job was made"))
    text, what = WAYS[way]
    with pytest.raises(batchjit.ConfigError, match=rf"modules.\w: .* limit of [\d,]+ {what},"):
        planned("[defaults]\narchs = 80\n[modules.k]\n" + text)


def test_a_build_at_the_limit_is_planned(planned, monkeypatch):
    monkeypatch.setitem(size.LIMITS, "compiles", 6)
    text = "[modules.k]\nsources = '{S}.cu'\nmatrix.S = 'k'\narchs = [80, 90]\n"
    assert len(planned(text + axes(3)).compiles) == 6
    with pytest.raises(batchjit.ConfigError, match="limit of 6 compiles"):
        planned(text + axes(4))
