"""Ask the compiler about the pragmas and macros of a PCH, in compiles of a few lines."""

from collections.abc import Sequence

from msgspec.structs import replace

from batchjit_workers.nvrtc import compiler
from batchjit_workers.protocol import Compile

_UNRECOGNIZED_PRAGMA = 161


def _errors(request: Compile, defines: list[str], head: str, lines: list[bytes]) -> dict[int, str]:
    """The error that each line draws under the request's options, by its index."""
    # The #error spares the back end.
    text = b"\n".join([f"{head}\n#line 1".encode(), *lines, b"#error\n"])
    options = [*defines, f"-Xcudafe=--error_limit={len(lines) + 2}"]
    question = replace(request, prefix=None, expressions=(), expand=False)
    return {
        each.line - 1: each.message
        for each in compiler.run(question, text, options).reply.diagnostics
        if each.file == request.name and each.severity == "error"
    }


def ignored_pragmas(request: Compile, defines: list[str], texts: Sequence[bytes]) -> set[bytes]:
    """Those that the compiler does not recognize, such as `ide diagnostic ignored "..."`."""
    if not texts:
        return set()
    head = f"#pragma nv_diag_error {_UNRECOGNIZED_PRAGMA}"
    errors = _errors(request, defines, head, [b"#pragma " + text for text in texts])
    return {text for n, text in enumerate(texts) if errors.get(n) == "unrecognized #pragma"}


def undefined_macros(request: Compile, defines: list[str], names: Sequence[str]) -> set[str]:
    """Those that neither the options nor the compiler define."""
    if not names:
        return set()
    tests = (f'#ifndef {name}\nstatic_assert(0, "{name}");\n#endif' for name in names)
    said = _errors(request, defines, "", "\n".join(tests).encode().split(b"\n")).values()
    return {name for name in names if any(f'"{name}"' in message for message in said)}
