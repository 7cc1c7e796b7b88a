"""The line that an error names."""

import tomllib

import pytest

import batchjit
from batchjit.manifest import document
from batchjit.manifest.lines import lines_of
from support import storing

# Each whole number is the line that it stands on, among text that only looks like keys.
AWKWARD = "\n".join(
    [
        "top = 1 # std = 0",
        "[modules.gemm]",
        "matrix.tile = [3,",
        "  # ], 'tile' = \"",
        "  5, [5, 5], { std = 5 },",
        "]",
        'code = """',
        '[modules.tile] \\"""',
        'std = "x"""""',
        "more = '''",
        "std = 0 \\''''",
        "text = \"# \\\" ''' std = \\\\\"",
        "std = 13",
        "[ modules . 'tile' . \"a.b]\" ]",
        '"\\u0073td" = 15',
        "when = 1979-05-27 07:32:00.5",
        "[modules.tile]",
        "'' . x = { a.b = 18, c = [18], d = 1.5, e = '}' }",
        "[[modules.tile.kernels]]",
        "name = 20",
        "[[modules.tile.kernels]]",
        "name = 22",
        "[modules.tile.kernels.matrix]",
        "name = 24",
        "[[modules.tile.kernels.exclude]]",
        "name = 26",
    ]
)


def walk(value, key=()):
    if isinstance(value, dict | list):
        for part, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*key, part), inner
            yield from walk(inner, (*key, part))


def test_every_key_and_item_is_found_on_its_own_line():
    values, lines = dict(walk(tomllib.loads(AWKWARD))), lines_of(AWKWARD)
    assert lines.keys() == values.keys()
    numbers = {key: value for key, value in values.items() if isinstance(value, int)}
    assert {key: lines[key] for key in numbers} == numbers
    assert (lines["modules", "tile"], lines["modules", "tile", "kernels", 1]) == (17, 21)


def test_an_error_passes_over_an_earlier_use_of_its_words(planned):
    text = "[modules.a]\nmatrix.b = 1\ncode = 'x'\nstd = 17\n[modules.b]\ncode = 'x'\nstd = 'bogus'"
    with pytest.raises(batchjit.ConfigError, match=r"batchjit.toml:8: modules.b.std: "):
        planned(text)


def test_a_byte_order_mark_does_not_move_the_line():
    with pytest.raises(batchjit.ConfigError, match=r"m\.toml:3: not UTF-8"):
        document.parse("m.toml", b"\xef\xbb\xbfa = 1\n\n#\xe9")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inherited", "own", "status"),
    [
        ("limits.registers = 1", "limits.stack_bytes = 99", 1),
        ("options = '--bogus'", "options = '--fmad=false'", 2),
        ("supports.gpus = 83", "supports.cuda_driver = '13.9'", 2),
    ],
)
def test_an_inherited_part_of_a_setting_is_blamed_where_it_stands(project, inherited, own, status):
    project.write("k.cu", storing(1))
    text = f"{inherited}\n[modules.k]\nsources = 'k.cu'\n{own}"
    project.manifest(text, head="name = 't'\n[defaults]\narchs = 80\n")
    assert "batchjit.toml:4: " in project.build(status=status).stderr
