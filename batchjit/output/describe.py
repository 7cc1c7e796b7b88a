"""Describe what was built, for the index: each fatbin's kernels by the names that people write."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from batchjit.cache.results import Results
from batchjit.events import Diagnostic
from batchjit.manifest.load import Manifest
from batchjit.options import Options
from batchjit.output import members
from batchjit.output.index import FORMAT, Entry, Image, Index, LeftOut
from batchjit.plan.jobs import imageless
from batchjit.plan.jobs.pack import PackJob
from batchjit.plan.problems import problem
from batchjit_workers.images.symbols import short_name
from batchjit_workers.protocol import Contents, Parameter

_Pairs = tuple[tuple[str, str], ...]


def entries(
    fatbins: list[PackJob], results: Results, notice: Callable[[str], None]
) -> tuple[list[tuple[PackJob, Entry]], list[Diagnostic]]:
    """An entry for each variant that compiled, and an error for each name that an image lacks."""
    variants = [
        (place, job, variant, held)
        for job in fatbins
        if not imageless.rejected(job, results.known)
        for place, variant, *held in zip(
            job.places,
            job.served(),
            *(members.held_by(maker, results, len(job.places)) for maker in job.needs),
            strict=True,
        )
    ]
    built, problems = [], []
    for _, job, variant, held in sorted(variants, key=lambda each: each[0]):
        entry, missing = _entry(job, variant, held, results)
        built.append((job, entry))
        for text in missing:
            problems.append(problem(job, text, job.module.node.child("kernels"), variant=variant))
        if any(image.relocatable for image in entry.images):
            notice(f"{entry.name} holds relocatable code, which needs linking before it can load")
        if not entry.kernels and any(arch.kind != "lto" for arch in job.archs):
            notice(
                f"{entry.name} holds no kernel; a template is built only for the arguments"
                ' listed in `kernels`, like "scale<float>"'
            )
    return built, problems


def index_of(
    manifest: Manifest,
    options: Options,
    versions: dict[str, str],
    built: list[Entry],
    left_out: list[LeftOut],
    earlier: Index | None,
    notice: Callable[[str], None],
) -> Index:
    """Under --module, the other modules' entries are kept from the earlier index."""
    if options.module and earlier:
        kept = [entry for entry in earlier.modules if entry.name not in options.module]
        # The kept modules may be the only ones that nvcc built.
        versions = earlier.toolchain | versions if kept else versions
        if kept and not earlier.toolchain.items() <= versions.items():
            notice(
                "the modules that --module keeps were built by other compilers than the index"
                " now names; build without --module to bring them in line"
            )
        order = {module.name: place for place, module in enumerate(manifest.modules)}
        built = sorted(built + kept, key=lambda entry: order.get(entry.name, len(order)))
        left_out = left_out + [each for each in earlier.left_out if each.name not in options.module]
        left_out.sort(key=lambda each: order.get(each.name, len(order)))
    shares_files = len({entry.file for entry in built}) < len(built)
    return Index(FORMAT if shares_files else 1, manifest.name, versions, built, left_out=left_out)


def _entry(
    job: PackJob, variant: dict[str, str], held: list[members.Held], results: Results
) -> tuple[Entry, list[str]]:
    """The entry, and a message for each listed name that an image lacks."""
    kernels: dict[str, str] = {}
    signatures: dict[str, tuple[Parameter, ...]] = {}
    result, images, problems = results.known[job], [], []
    for arch, (contents, listed, taken) in zip(job.archs, held, strict=True):
        label, names = str(arch), _names(tuple(contents.kernels.items()), tuple(listed.items()))
        if job.expected:
            names = _with_expected(names, contents, job.expected)
        # LTO-IR is not listed when another image can say what it holds.
        if arch.kind != "lto":
            problems += [
                f"`{name}` is listed in `kernels`, but the {arch} image does not hold it;"
                " define it in one of the module's sources"
                for name, symbol in names.items()
                if symbol not in contents.kernels and symbol not in contents.variables
            ]
        own = {
            name: symbol
            for name, symbol in names.items()
            if kernels.setdefault(name, symbol) != symbol
        }
        different = {
            name: taken[symbol]
            for name, symbol in names.items()
            if symbol in taken and signatures.setdefault(name, taken[symbol]) != taken[symbol]
        }
        resources = {n: contents.resources[s] for n, s in names.items() if s in contents.resources}
        ptx_version = contents.ptx_version if arch.kind == "compute" else None
        images.append(
            Image(
                label,
                resources if arch.kind == "sm" else None,
                ptx_version,
                own,
                different,
                relocatable=label in result.contents.unlinked,
            )
        )
    entry = Entry(
        name=job.module.name,
        variant=variant,
        file=job.file,
        sha256=result.digest,
        size=result.size,
        kernels=kernels,
        images=images,
        compress=job.compress,
        code_file=job.code_file,
        parameters=signatures,
        recorded=variant in job.unlisted,
    )
    return entry, problems


# Most variants of a module have the same kernels.
@functools.lru_cache(maxsize=64)
def _names(kernels: _Pairs, listed: _Pairs) -> Mapping[str, str]:
    """The symbol of each name, from each symbol's signature and each listed name's symbol."""
    names, signatures = dict(listed), dict(kernels)
    # A listed instantiation keeps the spelling that it was given, and gets no second name.
    taken = {symbol for name, symbol in listed if "<" in name}
    short = {s: short_name(text) for s, text in kernels if s not in taken}
    overloaded = len(set(short.values())) < len(short) and Counter(short.values())
    for symbol, name in sorted(short.items()):
        if overloaded and overloaded[name] > 1:
            name = signatures[symbol].removeprefix("void ")
        # Two sources may each have a static kernel of one signature.
        names[name if names.get(name, symbol) == symbol else symbol] = symbol
    return dict(sorted(names.items()))


def _with_expected(
    known: Mapping[str, str], contents: Contents, expected: Iterable[str]
) -> Mapping[str, str]:
    names = dict(known)
    for name in expected:
        everything = (contents.kernels | contents.variables).items()
        wanted = _squeezed(name.removeprefix("&"))
        spelled = (s for s, text in everything if wanted in (s, _squeezed(short_name(text))))
        names.setdefault(name, next(spelled, ""))
    return dict(sorted(names.items()))


def _squeezed(name: str) -> str:
    return re.sub(r"\s+", "", name)
