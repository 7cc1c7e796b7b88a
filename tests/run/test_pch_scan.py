"""The scan for leading directives takes plain spellings, and ends at all others."""

import tracemalloc

import pytest

from batchjit.run.pch import scan


def test_comments_around_an_include_do_not_count():
    one = scan.steps(b'// a\n#include "a.h" // b\n\n/* c */ # include <b/c.h>\nint x;')
    two = scan.steps(b'#include "a.h"\n#include <b/c.h> /* d */\n')
    assert [step.text for step in one] == [step.text for step in two]
    assert [step.quoted for step in one] == [("a.h",), ()]


@pytest.mark.parametrize(
    "line",
    [
        b"#include NAME",
        b"#include <a//b.h>",
        b"#pragma pack(1)",
        b"#line 5",
        b"#define A 'a'",
        b'#define A R"(")"',
        b"// a \\",
        b"/* *\\\n/",
        b"#define A 1\r#define B 2",
        b"#define A \\ ",
        b"#if\\\ndef A\n#endif",
        b"#endif",
        b"#ifdef A\nint x;\n#endif",
    ],
)
def test_it_ends_at_what_it_does_not_understand(line):
    assert len(scan.steps(b"#include <a.h>\n" + line + b"\n#include <b.h>\n")) == 1


@pytest.mark.parametrize(
    ("condition", "private"),
    [(b"ifdef A", False), (b"if !defined(A) && defined B", False), (b"if A", True)],
)
def test_a_condition_that_expands_a_macro_is_the_sources_own(condition, private):
    (step,) = scan.steps(b"#%b\n#include <a.h>\n#endif\n" % condition)
    assert step.private == private


def test_a_huge_directive_is_left_alone():
    source = b"#include <a.h>\n#define A " + b"1, " * 2_000_000 + b"\n#include <b.h>\n"
    tracemalloc.start()
    steps = scan.steps(source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(steps), peak < len(source)) == (1, True)
