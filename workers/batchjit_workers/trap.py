"""Stand-in values for the macros that vary, where text is compiled once for many variants.

A *trap* is an error wherever it is expanded. If the shared text compiles with the traps in place,
it did not depend on the values, which are given further down.
"""

import re
from collections.abc import Iterable

OURS = "__batchjit_"
# Malformed on purpose. The preprocessor itself objects wherever this is expanded, even on the way
# into a string through `#x`, and no option or pragma silences it.
TRAP = "__has_include(1)"
_PLAIN_VALUE = re.compile(
    r'(?:[-\w .,:<>()\[\]+*&|^~%!=]|/(?![/*])|(?<!\w)"[-\w .,:]*")*', re.ASCII
)


def macros(name: str) -> list[tuple[str, str]]:
    """Two steps, so that a header's own #undef or #define of the name holds good."""
    return [(name, OURS + name), (OURS + name, TRAP)]


def set_value(name: str, value: str) -> str:
    """The directives that give a trapped macro its value."""
    return f"#undef {OURS}{name}\n#define {OURS}{name} {value}\n"


def give(name: str, value: str | None) -> str:
    """The same, for a value of `values`. None: the compile has no such macro."""
    if value is None:
        return f"#undef {name}\n"
    return "" if stays_trapped(name, value) else set_value(name, value)


def values(given: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A compile's macros. In a merged one some are traps, of which only the first step counts."""
    return {name: value for name, value in given if not (name.startswith(OURS) and value == TRAP)}


def stays_trapped(name: str, value: str) -> bool:
    """Whether the macro varies within a merged compile, which gives it each value itself."""
    return value == OURS + name


def is_its_error(message: str) -> bool:
    return "expected a file name" in message or "__has_include" in message


def can_give(value: str) -> bool:
    """Whether a value is known to read the same in a #define as in a -D."""
    return bool(_PLAIN_VALUE.fullmatch(value))
