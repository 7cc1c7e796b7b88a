"""`recorded`: the variants and kernels in a file that BATCHJIT_RECORD wrote."""

import functools
import os
from collections.abc import Callable

import msgspec

from batchjit.errors import ConfigError
from batchjit.loader._index import as_texts
from batchjit.loader._record import FORMAT
from batchjit.manifest.document import MAX_BYTES
from batchjit.manifest.load import Manifest, Module
from batchjit.plan import variants
from batchjit.plan.unlisted import Choices
from batchjit.plan.variants import Sources, Variant
from batchjit.snapshot import Snapshot
from batchjit.text import show_size, shown

_Key = frozenset[tuple[str, str]]


class _Versioned(msgspec.Struct):
    format: int


class _Line(_Versioned, forbid_unknown_fields=True):
    library: str
    module: str
    variant: dict[str, str | bool | int | float]
    kernel: str = ""


class Recorded:
    def __init__(
        self, manifest: Manifest, snapshot: Snapshot, notice: Callable[[str], None]
    ) -> None:
        self._notice = notice
        self._lines: dict[str, list[tuple[str, _Line]]] = {m.name: [] for m in manifest.modules}
        if not manifest.recorded:
            return
        name = variants.relative(manifest.recorded.string(), manifest.root)
        path = snapshot.view.locate(name)
        if os.path.isfile(path) and os.path.getsize(path) > MAX_BYTES:
            manifest.recorded.fail(f"{name} is larger than {show_size(MAX_BYTES)}; remove lines")
        data = snapshot.content(name)
        if data is None and os.path.exists(path):
            manifest.recorded.fail(f"{name} cannot be read; name a file that BATCHJIT_RECORD wrote")
        for number, line in _lines(shown(path), data or b""):
            place = f"{shown(path)}:{number}"
            if not line:
                notice(f"{place}: passed over, since it was only partly written; remove it")
            # One program may use several libraries, which then share the file.
            elif line.library == manifest.name and line.module in self._lines:
                self._lines[line.module].append((place, line))
            elif line.library == manifest.name:
                notice(f"{place}: passed over, since there is no module `{line.module}`")

    def every(self, module: Module, sources: Sources) -> list[Variant]:
        """The matrix's variants and then the recorded ones, whatever the order of the lines."""
        found = {frozenset(each.texts.items()): each for each in variants.expand(module, sources)}
        self._add(found, self._lines[module.name], Choices(module, sources))
        return list(found.values())

    def version_of(self, variant: Variant, module: Module, choices: Choices) -> Variant | None:
        """The variant with its recorded kernels. None if neither the matrix nor a line has it."""
        key = frozenset(variant.texts.items())
        found = {} if variant.unlisted else {key: variant}
        lines = [each for each in self._lines[module.name] if each[1].variant.items() <= key]
        self._add(found, lines, choices)
        return found.get(key)

    def _add(
        self, found: dict[_Key, Variant], lines: list[tuple[str, _Line]], choices: Choices
    ) -> None:
        for place, line in sorted(lines, key=lambda each: _order(each[1])):
            try:
                variant = choices.variant(as_texts(line.variant))
                key = frozenset(variant.texts.items())
                variant = found.get(key, variant)
                if line.kernel:
                    choices.check_kernel(variant, line.kernel)
                    variant = variant._replace(kernels=(*variant.kernels, line.kernel))
                found[key] = variant
            except LookupError as error:
                # The manifest has moved on since the line was written.
                self._notice(f"{place}: passed over, since {error}")


# `jit` reads the file for each request.
@functools.lru_cache(maxsize=1)
def _lines(file: str, data: bytes) -> list[tuple[int, _Line | None]]:
    """Each with its number. None stands for one that is cut short."""
    return [
        (number, None if _is_cut_short(text) else _decoded(f"{file}:{number}", text))
        for number, text in enumerate(data.split(b"\n"), 1)
        if text.strip()
    ]


def _order(line: _Line) -> tuple[list[tuple[str, int, str]], str]:
    texts = as_texts(line.variant)
    return sorted((key, len(text), text) for key, text in texts.items()), line.kernel


def _is_cut_short(text: bytes) -> bool:
    """Whether it is only the start of a line, as a full disk or a crash leaves one."""
    # After a power cut, what had not reached the disk reads as zeros.
    if b"\0" in text and text.startswith((b"{", b"\0")):
        return True
    try:
        msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        return text.startswith(b"{") and "truncated" in str(error)
    return False


def _decoded(place: str, text: bytes) -> _Line:
    try:
        if (found := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
            raise ConfigError(
                f"{place} has format {found}, from a newer batchjit; upgrade batchjit"
            )
        line = msgspec.json.decode(text, type=_Line)
        line.variant = dict(as_texts(line.variant))
        return line
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ConfigError(
            f"{place}: not a line that BATCHJIT_RECORD wrote ({error}); correct or remove it"
        ) from None
