"""`batchjit diff`: what two builds differ in, and whether the new one is worse."""

import argparse
import sys
from collections.abc import Iterator
from typing import NamedTuple

from batchjit.events import label
from batchjit.output import index
from batchjit.output.index import Entry, Image, Index
from batchjit.reports.tables import aligned, code_span, markdown_row
from batchjit.text import counted, show_size
from batchjit_workers.protocol import Parameter

LEFT_OUT = "variant left out"
_HEADINGS = ("module", "kernel", "arch", "what", "old", "new", "change", "")
_WORSE_IF_MORE = ("registers", "spill_bytes", "stack_bytes")
# GitHub refuses a comment of more than 65,536 characters.
_MARKDOWN_CHARACTERS = 60_000


class Change(NamedTuple):
    module: str
    kernel: str
    arch: str
    what: str
    old: str = ""
    new: str = ""
    amount: str = ""
    regression: bool = False


def run(arguments: argparse.Namespace) -> int:
    old, new = index.read(arguments.old), index.read(arguments.new)
    changes = sorted(compare(old, new), key=lambda change: not change.regression)
    regressions = sum(change.regression for change in changes)
    verdict = "No changes in kernels, archs, resources or sizes."
    if changes:
        before, after = (sum(each.sizes().values()) for each in (old, new))
        verdict = (
            f"{counted(len(changes), 'change')}, {counted(regressions, 'regression')}."
            f" Total size: {show_size(before)} to {show_size(after)} ({after - before:+,} B)."
        )
    if arguments.markdown:
        print("\n".join(_markdown(changes, verdict)), flush=True)
    else:
        rows = [(*change[:-1], "regression" if change.regression else "") for change in changes]
        lines = aligned([_HEADINGS, *rows], right=(4, 5, 6))
        print("\n".join([*lines, verdict]), file=sys.stderr)
    return int(arguments.fail_on_regression and regressions > 0)


def compare(old: Index, new: Index) -> Iterator[Change]:
    for tool, version in new.toolchain.items():
        if old.toolchain.get(tool, version) != version:
            yield Change(tool, "", "", "compiler version", old.toolchain[tool], version)
    before, after = (
        {(entry.name, frozenset(entry.variant.items())): entry for entry in each.modules}
        for each in (old, new)
    )
    reasons = {(each.name, frozenset(each.variant.items())): each for each in new.left_out}
    for key, entry in (before | after).items():
        name = label(entry.name, entry.variant)
        if key in before and key in after:
            yield from _of_entry(name, before[key], entry)
        elif gone := reasons.get(key):
            arch = gone.arch or ""
            yield Change(name, "", arch, LEFT_OUT, new=gone.reason, regression=True)
        else:
            what = "variant" if entry.variant else "module"
            yield _came_or_went(name, "", "", what, gone=key in before)


def _came_or_went(name: str, kernel: str, arch: str, what: str, *, gone: bool) -> Change:
    return Change(name, kernel, arch, f"{what} {'removed' if gone else 'added'}", regression=gone)


def _of_entry(name: str, old: Entry, new: Entry) -> Iterator[Change]:
    moved = old.kernels.keys() ^ new.kernels.keys()
    for kernel in sorted(moved):
        yield _came_or_went(name, kernel, "", "kernel", gone=kernel in old.kernels)
    before, after = ({image.arch: image for image in each.images} for each in (old, new))
    for arch in before | after:
        if arch in before and arch in after:
            yield from _of_image(name, before[arch], after[arch], moved)
        else:
            yield _came_or_went(name, "", arch, "arch", gone=arch in before)
    yield from _of_signatures(name, old, new)
    if old.size != new.size:
        yield _figure(name, "", "", "file_bytes", old.size, new.size)


def _of_signatures(name: str, old: Entry, new: Entry) -> Iterator[Change]:
    """One change for a kernel whose images all changed alike, and otherwise one for each."""
    before = {image.arch: old.parameters | image.parameters for image in old.images}
    after = {image.arch: new.parameters | image.parameters for image in new.images}
    for kernel in sorted(old.parameters.keys() & new.parameters.keys()):
        texts = {
            arch: _signatures(before[arch][kernel], after[arch][kernel])
            for arch in after
            if arch in before
        }
        if len(set(texts.values())) == 1:
            texts = {"": next(iter(texts.values()))}
        for arch, (was, now) in texts.items():
            if was != now:
                yield Change(name, kernel, arch, "signature", was, now, regression=True)


def _signatures(old: tuple[Parameter, ...], new: tuple[Parameter, ...]) -> tuple[str, str]:
    """Both as text, which is the same unless they are known to differ."""
    was, now = ([each.type or f"{each.size} B" for each in side] for side in (old, new))
    for position, (a, b) in enumerate(zip(old, new, strict=False)):
        if not (a.type and b.type) and a.size == b.size:
            was[position] = now[position] = a.type or b.type or was[position]
        elif a.type and a.type == b.type and a.size != b.size:
            was[position] += f" [{a.size} B]"
            now[position] += f" [{b.size} B]"
    return f"({', '.join(was)})", f"({', '.join(now)})"


def _of_image(name: str, old: Image, new: Image, reported: set[str]) -> Iterator[Change]:
    if old.ptx_version != new.ptx_version:
        yield Change(
            name, "", new.arch, "PTX version", old.ptx_version or "", new.ptx_version or ""
        )
    before, after = old.resources or {}, new.resources or {}
    for kernel, resources in (before | after).items():
        if kernel in before and kernel in after:
            for what in resources.__struct_fields__:
                was, now = getattr(before[kernel], what), getattr(resources, what)
                if was != now:
                    yield _figure(name, kernel, new.arch, what, was, now)
        elif kernel not in reported:
            # `#if __CUDA_ARCH__` can take a kernel out of one image alone.
            yield _came_or_went(name, kernel, new.arch, "kernel", gone=kernel in before)


def _figure(name: str, kernel: str, arch: str, what: str, old: int, new: int) -> Change:
    worse = new > old and what in _WORSE_IF_MORE
    return Change(name, kernel, arch, what, f"{old:,}", f"{new:,}", f"{new - old:+,}", worse)


def _markdown(changes: list[Change], verdict: str) -> Iterator[str]:
    yield f"**Kernels:** {verdict}"
    if changes:
        yield from ("", markdown_row(_HEADINGS), "|---|---|---|---|--:|--:|--:|---|")
    room = _MARKDOWN_CHARACTERS
    for number, change in enumerate(changes):
        names = map(code_span, (change.module, change.kernel, change.arch))
        # A version is whatever the index says, so only figures go bare.
        values = (v if change.amount else code_span(v) for v in (change.old, change.new))
        mark = "**regression**" if change.regression else ""
        line = markdown_row([*names, change.what, *values, change.amount, mark])
        room -= len(line) + 1
        if room < 0:
            yield f"\n{counted(len(changes) - number, 'more change')}; `batchjit diff` lists all."
            return
        yield line
