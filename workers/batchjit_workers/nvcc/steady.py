"""Take the positions out of preprocessed text, so that its IR changes only if its meaning does.

The IR records each statement's line, even without -lineinfo. It also names a lambda's type by its
line in the whole preprocessed file. So every line gets the number 1. And the text is cut into
stretches wherever it enters or leaves one of the user's files. A stretch with a lambda starts at a
round line of the whole:

    # 7 "tile.h"            (blank lines)
    int a;                  # 1 "tile.h"
                            int a;
    int b = f([] {});       # 1 "tile.h"
                            int b = f([] {});

Only whole lines between tokens are added or dropped. In any doubt the positions stay, which can
only make two fingerprints differ.
"""

import re

_MARKER = re.compile(rb'# \d+ ("(?:[^"\\]|\\.)*")((?: \d)*)')
# Whatever could start a raw string, even inside another literal.
_RAW_START = re.compile(rb'R(?="([^\s()\\]{0,16})\()')
# A guess, which decides only how often two fingerprints are equal.
_LAMBDA = re.compile(rb"(?:[=(,{\n]|return) *\[(?!\[)")
_ASKS_FOR_A_LINE = (b"__builtin_LINE", b"__builtin_source_location", b"__LINE__")
# An edit moves the stretches below it only if its own grows past a multiple of this.
_ROUND_LINES = 1 << 14
_MOST_BLANK_LINES = 1 << 22
# A number between underscores, as the compiler's private names have a line, and the word before it.
_NUMBER_IN_A_NAME = re.compile(rb"(?<![A-Za-z])([A-Za-z]*+)_(\d{4,})(?=_)")


def text(preprocessed: bytes, toolkit: bytes) -> bytes:
    """`toolkit` is how the names of the toolkit's headers start."""
    lines, raw = preprocessed.split(b"\n"), _lines_that_may_be_data(preprocessed)
    if any(_MARKER.fullmatch(lines[number]) for number in raw):
        return preprocessed
    keeps_lines = any(word in preprocessed for word in _ASKS_FOR_A_LINE)
    stretches: list[list[bytes]] = [[]]
    marker, was_own = b"", False
    for number, line in enumerate(lines):
        found = _MARKER.fullmatch(line) if line.startswith(b"# ") else None
        if found:
            name, flags = found.groups()
            # GCC's flags: 1 and 2 enter and leave a file, and 3 marks a system header.
            system = flags.removeprefix(b" 1").removeprefix(b" 2")
            if system != flags:
                is_own = not system and not name.startswith(b'"' + toolkit)
                if is_own or was_own:
                    stretches.append([])
                was_own = is_own
            if keeps_lines:
                stretches[-1].append(line)
            elif system != flags or not marker:
                stretches[-1].append(b"# 1 " + name + flags)
            marker = b"# 1 " + name + system
        elif keeps_lines or number in raw:
            stretches[-1].append(line)
        elif line.strip(b" \t"):
            stretches[-1] += marker, line
    return _aligned([b"\n".join(each) + b"\n" for each in stretches])


def _aligned(stretches: list[bytes]) -> bytes:
    """The others get no round line, so that a new header without lambdas moves nothing."""
    with_lambdas = [bool(_LAMBDA.search(each)) for each in stretches]
    unit = _ROUND_LINES
    while unit * sum(with_lambdas) > _MOST_BLANK_LINES:
        unit //= 2
    parts, lines = [], 0
    for stretch, has_lambda in zip(stretches, with_lambdas, strict=True):
        parts.append(b"\n" * (-lines % unit) * has_lambda + stretch)
        lines += parts[-1].count(b"\n")
    return b"".join(parts)


def _lines_that_may_be_data(preprocessed: bytes) -> set[int]:
    """The numbers of all lines that start inside a raw string, and perhaps of some more."""
    found: set[int] = set()
    line = counted_to = 0
    for start in _RAW_START.finditer(preprocessed):
        line += preprocessed.count(b"\n", counted_to, start.start())
        counted_to = start.start()
        end = preprocessed.find(b')%b"' % start[1], start.end(1) + 1)
        if end >= 0:
            found.update(range(line + 1, line + 1 + preprocessed.count(b"\n", counted_to, end)))
    return found


def shows_positions(ptx: bytes, preprocessed: bytes) -> bool:
    """Whether the PTX may hold something that `text` hides: debug info, or a line in a name."""
    if b"\t.file\t" in ptx or b".debug_" in ptx:
        return True
    lines = preprocessed.count(b"\n") + 1
    # The source's own name may end with the number, as `fft_1024` does in `fft_1024_param_0`.
    spelled = (
        word + b"_" + number + (b"" if word else b"_")
        for word, number in set(_NUMBER_IN_A_NAME.findall(ptx))
        if int(number) <= lines
    )
    return any(each not in preprocessed for each in spelled)
