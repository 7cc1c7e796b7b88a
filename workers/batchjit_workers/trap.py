"""Stand-in values for the macros that vary, where text is compiled once for many variants.

A *trap* is an error wherever it is expanded. If the shared text compiles with the traps in place,
it did not depend on the values, which are given further down.
"""

import re

OURS = "__batchjit_"
# The preprocessor itself objects to this, even in a string, and no option or pragma silences it.
TRAP = "__has_include(1)"
_PLAIN_VALUE = re.compile(
    r'(?:[-\w .,:<>()\[\]+*&|^~%!=]|/(?![/*])|(?<!\w)"[-\w .,:]*")*', re.ASCII
)


def macros(name: str) -> list[tuple[str, str]]:
    """Two steps, so that a header's own #undef or #define of the name holds good."""
    return [(name, OURS + name), (OURS + name, TRAP)]


def release(name: str, value: str) -> str:
    """The directives that give a trapped macro its value."""
    return f"#undef {OURS}{name}\n#define {OURS}{name} {value}\n"


def can_give(value: str) -> bool:
    """Whether a value is known to read the same in a #define as in a -D."""
    return bool(_PLAIN_VALUE.fullmatch(value))
