"""`batchjit inspect`: what an output folder holds, and where it loads."""

import argparse
import itertools
import os
import re
import sys
from collections.abc import Iterator

import msgspec

from batchjit.errors import ConfigError
from batchjit.events import LeftOut, label
from batchjit.manifest import load
from batchjit.output import index
from batchjit.output.index import Entry, Index
from batchjit.reports.tables import Row, aligned, printable
from batchjit.text import counted, show_size, shown
from batchjit.toolchain.compatibility import Fatbin, Version, show
from batchjit_workers.arch import Arch

_HEADINGS = ("variant", "size", "kernel", "arch", "registers", "spill", "stack", "shared")


def run(arguments: argparse.Namespace) -> int:
    place = arguments.out or shown(load.load(load.find(None)).out)
    if not os.path.exists(place):
        raise ConfigError(f"{place} does not exist; run `batchjit build`, or name an output folder")
    built = index.read(place)
    try:
        fatbins = [_fatbin(entry, built) for entry in built.modules]
    except ValueError as error:
        raise ConfigError(f"{place}: the index is damaged ({error}); build it again") from None
    if arguments.json:
        for entry, fatbin in zip(built.modules, fatbins, strict=True):
            print(msgspec.json.encode(_event(entry, fatbin)).decode(), flush=True)
        for each in built.left_out:
            event = LeftOut(each.name, each.variant, each.arch, each.reason)
            print(msgspec.json.encode(event).decode(), flush=True)
    else:
        print("\n".join(map(printable, _lines(built, fatbins))), file=sys.stderr)
    return 0


def _version(text: str | None, key: str) -> Version:
    if not (found := re.fullmatch(r"(\d{1,3})\.(\d{1,3})", text or "")):
        raise ValueError(f"`{key}` is not a version")
    return int(found[1]), int(found[2])


def _fatbin(entry: Entry, built: Index) -> Fatbin:
    images = []
    for image in filter(lambda each: not each.relocatable, entry.images):
        arch = Arch.named(image.arch)
        ptx = _version(image.ptx_version, "ptx_version") if arch.kind == "compute" else None
        images.append((arch, ptx))
    major, _ = _version(built.toolchain.get("nvrtc"), "toolchain.nvrtc")
    return Fatbin(tuple(images), major, entry.compress)


def _event(entry: Entry, fatbin: Fatbin) -> dict[str, object]:
    fields = ("name", "variant", "file", "size", "kernels", "images")
    gpus = [
        {"gpu": f"sm_{gpu}", "image": str(arch), "cuda_driver": show(driver)}
        for gpu, arch, driver in fatbin.gpus()
    ]
    return {"event": "module", **{name: getattr(entry, name) for name in fields}, "gpus": gpus}


def _lines(built: Index, fatbins: list[Fatbin]) -> Iterator[str]:
    files = built.sizes()
    size, count = show_size(sum(files.values())), counted(len(files), "fatbin")
    if len(files) < len(built.modules):
        count = f"{counted(len(built.modules), 'variant')} in {count}"
    nvcc = f" and nvcc {built.toolchain['nvcc']}" if "nvcc" in built.toolchain else ""
    yield f"{built.name}: {count}, {size}, built with NVRTC {built.toolchain.get('nvrtc')}{nvcc}"
    pairs = zip(built.modules, fatbins, strict=True)
    for (name, fatbin), group in itertools.groupby(pairs, lambda pair: (pair[0].name, pair[1])):
        entries = [entry for entry, _ in group]
        rows = [row for entry in entries for row in _rows(entry)]
        yield from ("", name)
        yield from (f"  {line}" for line in aligned([_HEADINGS, *rows], right=(1, 4, 5, 6, 7)))
        yield from (f"  {line}" for line in _loading(fatbin))
        for image in filter(lambda each: each.relocatable, entries[0].images):
            yield f"  {image.arch} is relocatable, and needs linking before it can load"
    if built.left_out:
        yield from ("", f"{counted(len(built.left_out), 'variant')} left out")
        yield from (f"  {label(e.name, e.variant, e.arch)}: {e.reason}" for e in built.left_out)


def _rows(entry: Entry) -> Iterator[Row]:
    """A row for each kernel and cubin. What repeats the row above is left blank."""
    variant = ", ".join(f"{key}={value}" for key, value in entry.variant.items())
    lead = [variant, show_size(entry.size)]
    for kernel in entry.kernels or ["(none)"]:
        figures = [
            [image.arch, *map(str, msgspec.structs.astuple(image.resources[kernel]))]
            for image in entry.images
            if image.resources and kernel in image.resources
        ]
        for number, cells in enumerate(figures or [[""] * 5]):
            yield [*lead, "" if number else kernel, *cells]
            lead = ["", ""]


def _loading(fatbin: Fatbin) -> Iterator[str]:
    for arch, ptx in fatbin.images:
        by_driver: dict[Version, list[str]] = {}
        for gpu, chosen, driver in fatbin.gpus():
            if chosen == arch:
                by_driver.setdefault(driver, []).append(f"sm_{gpu}")
        places = [f"{', '.join(gpus)} (driver {show(v)}+)" for v, gpus in sorted(by_driver.items())]
        title = f"{arch} (PTX {show(ptx)})" if ptx else str(arch)
        if arch.kind == "lto":
            yield f"{title} is LTO-IR, to be linked with nvJitLink"
        elif places:
            yield f"{title} loads on {'; '.join(places)}"
        else:
            yield f"{title} is not the first choice of any known GPU"
