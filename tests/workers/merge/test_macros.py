"""Following macros finds each word that the preprocessor could."""

import pytest

from batchjit_workers.merge.macros import Macros


@pytest.mark.parametrize(
    "text",
    [
        "#define A B\n",
        "  #  define A(x) \\\n  B\n",
        "# /* a\n b */ define A /* c\n d */ B // e\n",
        '#define S "/*"\n#define A B\n/* */ int other;\n',
        "#\\\ndefine A B",
    ],
)
def test_a_definition_is_found_however_it_is_laid_out(text):
    assert Macros([text], ["B=C", "D=E"]).reached_from(["A"]) - {"x"} == {"B", "C"}
