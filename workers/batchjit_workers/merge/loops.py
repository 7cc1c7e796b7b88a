"""Guess which headers are better compiled once for each variant, although they could be shared.

    inline float ramp(float x, int n) { for (int i = 0; i < n; ++i) x += 0.1f * i; return x; }

Alone, `ramp(x, N)` is unrolled for its one `N`. Shared, it is optimized for any `n` and inlined
only then, which is slower and may round otherwise. A wrong guess changes no meaning.
"""

import re

from batchjit_workers.cpp.text import WORD, masked

# More header text than this is worth sharing all the same.
MOST_BYTES = 128 << 10

_DEFINITION_OR_LOOP = re.compile(
    r"""
      \b (?:for|while) \s* \( (?P<condition> [^{\n]* )
    | \w \s* \( (?P<parameters> [^(){};]* \w \s+ \w [^(){};]* ) \) [\w\s]* \{
    """,
    re.VERBOSE,
)


def has_a_loop_on_a_parameter(text: str) -> bool:
    numbers: set[str] = set()
    for found in _DEFINITION_OR_LOOP.finditer(masked(text)):
        if found["parameters"]:
            each = (p.partition("=")[0] for p in found["parameters"].split(",") if "*" not in p)
            numbers = {name for parameter in each for name in WORD.findall(parameter)[1:][-1:]}
        elif numbers.intersection(WORD.findall(found["condition"].rpartition(")")[0])):
            return True
    return False
