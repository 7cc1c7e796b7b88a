"""`emit = ["c"]`: a header, and a source file that holds the fatbins.

They are written as string literals: a compiler takes a list of numbers over ten times slower,
and `.incbin` would need a path.
"""

import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from batchjit.errors import BuildError
from batchjit.output.index import Entry, Index
from batchjit.text import shown
from batchjit_workers.files import digest, read_file

_TOP = """\
/* From batchjit. A build replaces this file, so do not edit it. */
#include "{name}.h"

#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Woverlength-strings"
#endif

"""
# At four characters a byte, a line stays within the 4095 that C promises to read.
_LINE_BYTES = 1000
# Each byte as four characters, padded with NUL. `?` could start a trigraph.
_SPELLED = [
    bytes([n, 0, 0, 0]) if 32 <= n < 127 and n not in b'"\\?' else b"\\%03o" % n for n in range(256)
]
_COLUMNS = [bytes(spelled[column] for spelled in _SPELLED) for column in range(4)]


def files(index: Index, out: str, image: Callable[[Entry], bytes | None]) -> dict[str, bytes]:
    prefix = re.sub(r"\W", "_", index.name)
    prefix = f"kernels_{prefix}" if prefix[0].isdigit() else prefix

    def template(name: str) -> str:
        return Path(__file__).with_name(name).read_text().replace("${prefix}", prefix)

    images = {entry.sha256: entry for entry in index.modules}
    top = _TOP.format(name=index.name).encode()
    bottom = (_tables(index, prefix) + template("lookup.c.in")).encode()
    # The tables name each fatbin by its digest, so these two parts decide the whole file.
    source = read_file(f"{out}/{index.name}.c") or b""
    if not _is_current(source, top, bottom):
        parts = [top]
        for entry in images.values():
            data = image(entry)
            if data is None or digest(data) != entry.sha256:
                raise BuildError(
                    f"{shown(out)}/{entry.file} is missing or damaged, and {index.name}.c must"
                    f" hold it; build the module `{entry.name}` too"
                )
            parts += _array(entry, data)
        parts.append(bottom)
        checksum = 0
        for part in parts:
            checksum = zlib.crc32(part, checksum)
        source = b"".join([*parts, _seal(checksum)])
    return {f"{index.name}.h": template("header.h.in").encode(), f"{index.name}.c": source}


def _seal(checksum: int) -> bytes:
    return b"\n/* CRC-32 of the above: %08x */\n" % checksum


def _is_current(source: bytes, top: bytes, bottom: bytes) -> bool:
    end = len(source) - len(_seal(0))
    return (
        source.startswith(top)
        and source.endswith(bottom, 0, end)
        and source[end:] == _seal(zlib.crc32(memoryview(source)[:end]))
    )


def _lines(data: bytes) -> Iterator[bytes]:
    """The data as string literals, one a line, without a step of Python for each byte."""
    for start in range(0, len(data), 256 * _LINE_BYTES):
        block = data[start : start + 256 * _LINE_BYTES]
        padded = bytearray(4 * len(block))
        for column, table in enumerate(_COLUMNS):
            padded[column::4] = block.translate(table)
        rows = (padded[at : at + 4 * _LINE_BYTES] for at in range(0, len(padded), 4 * _LINE_BYTES))
        yield b'"%s"\n' % b'"\n"'.join(rows).translate(None, b"\0")


def _array(entry: Entry, data: bytes) -> list[bytes]:
    # The union aligns the bytes in any dialect. C++ wants room for the literal's NUL.
    kind = f"union {{ unsigned char bytes[{len(data) + 1}]; long double aligned; }}"
    return [f"static const {kind} fatbin_{entry.sha256} = {{\n".encode(), *_lines(data), b"};\n\n"]


def _quoted(text: str) -> str:
    return '"' + b"".join(_SPELLED[n] for n in text.encode()).replace(b"\0", b"").decode() + '"'


def _tables(index: Index, prefix: str) -> str:
    lines, modules = [], []
    for number, entry in enumerate(index.modules):
        pairs = "".join(_quoted(f"{key}={value}") + ", " for key, value in entry.variant.items())
        lines.append(f"static const char *const variant_{number}[] = {{{pairs}NULL}};")
        lines.append(f"static const {prefix}_kernel kernels_{number}[] = {{")
        own = [(_quoted(image.arch), image.kernels) for image in entry.images]
        for arch, kernels in [("NULL", entry.kernels), *own]:
            lines += [f"  {{{_quoted(n)}, {_quoted(s)}, {arch}}}," for n, s in kernels.items()]
        lines.append("  {NULL, NULL, NULL}};\n")
        modules.append(
            f"  {{{_quoted(entry.name)}, variant_{number}, fatbin_{entry.sha256}.bytes,"
            f" {entry.size}, kernels_{number}}},"
        )
    lines += [f"const {prefix}_module {prefix}_modules[] = {{", *modules]
    return "\n".join(lines) + "\n  {NULL, NULL, NULL, 0, NULL}};\n"
