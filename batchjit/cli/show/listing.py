"""An image as text: all of it or one kernel, with the source's lines where it names them."""

import functools
import os
import re
import subprocess
import tempfile

from batchjit.errors import BuildError, ConfigError
from batchjit.toolchain import nvcc
from batchjit_workers.files import clean_text, read_file


def disassembler() -> str:
    for program in nvcc.candidates("nvdisasm"):
        if os.access(program, os.X_OK):
            return program
    raise ConfigError("--sass needs nvdisasm; run: pip install nvidia-cuda-nvdisasm")


def ptx(image: bytes, symbol: str | None) -> str:
    text = image.rstrip(b"\0").decode(errors="backslashreplace")
    files = dict(re.findall(r'^\s*\.file\s+(\d+)\s+"(.*?)"', text, re.MULTILINE))
    if symbol:
        text = _function(_part(rf"^[\w. ]*\.entry {re.escape(symbol)}\(.*", text, symbol))
    last = None

    def with_source(found: re.Match[str]) -> str:
        nonlocal last
        earlier, last = last, found.groups()
        return found[0] + ("" if last == earlier else _quoted(files.get(found[1], ""), found[2]))

    return re.sub(r"^\s*?\.loc\s+(\d+) (\d+).*", with_source, text, flags=re.MULTILINE).rstrip()


def sass(program: str, image: bytes, symbol: str | None) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(image)
        file.flush()
        command = [program, "--print-code", "--print-line-info", file.name]
        done = subprocess.run(command, capture_output=True, text=True, errors="backslashreplace")
    if done.returncode:
        raise BuildError(f"{program} failed, and may be too old: {done.stderr.strip()}")
    text = done.stdout
    if symbol:
        text = _part(rf"^//-+ \.text\.{re.escape(symbol)} .*?(?=^//-{{9}}|\Z)", text, symbol)
    place = r'//## File "(.*?)", line (\d+).*'
    return re.sub(place, lambda found: found[0] + _quoted(found[1], found[2]), text).rstrip()


def _part(pattern: str, text: str, symbol: str) -> str:
    if not (found := re.search(pattern, text, re.MULTILINE | re.DOTALL)):
        raise BuildError(f"cannot find {symbol} in the listing; leave out --kernel")
    return found[0]


def _function(text: str) -> str:
    """Up to the brace that closes the first one."""
    depth = 0
    for found in re.finditer(r'[{}]|//.*|".*?"', text):
        depth += {"{": 1, "}": -1}.get(found[0], 0)
        if found[0] == "}" and not depth:
            return text[: found.end()]
    return text


@functools.cache
def _lines(file: str) -> list[bytes]:
    return clean_text(read_file(file) or b"").split(b"\n")


def _quoted(file: str, line: str) -> str:
    source = b"".join(_lines(file)[int(line) - 1 : int(line)]).decode(errors="replace").strip()
    return f"\n\t// {source}" if source else ""
