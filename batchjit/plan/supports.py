"""`supports`: a module must load on the GPUs, and with the driver, that its users have."""

import re
from collections.abc import Collection, Iterator
from typing import Any, Literal

from msgspec.structs import replace

from batchjit.events import Diagnostic
from batchjit.plan import problems
from batchjit.plan.jobs.base import Job, Known
from batchjit.plan.jobs.compile import CompileJob
from batchjit.plan.jobs.link import prebuilt_inputs
from batchjit.plan.jobs.pack import PackJob
from batchjit.toolchain import compatibility
from batchjit.toolchain.compatibility import GPUS, Fatbin, Need, Version, show
from batchjit.toolchain.installation import Toolchain

Finding = tuple[Literal["error", "warning"], str]


def check(fatbins: list[PackJob], toolchain: Toolchain) -> list[Diagnostic]:
    # A module's variants are alike in this, unless each has a PTX file of its own.
    distinct: dict[tuple[str, Fatbin], PackJob] = {}
    for job in fatbins:
        if job.module.settings.supports:
            distinct.setdefault((job.module.name, _fatbin(job, toolchain)), job)

    found: dict[str, Diagnostic] = {}
    for (name, fatbin), job in distinct.items():
        settings = job.module.settings
        node, driver = settings.nodes["supports"], settings.supports.get("cuda_driver")
        gpus = [gpu.number for gpu in settings.supports.get("gpus", ())]
        for gpu in gpus:
            if gpu < max(GPUS) and gpu not in {*GPUS, *toolchain.abilities.archs}:
                settings.nodes["supports.gpus"].fail(
                    f"no supported GPU is an sm_{gpu}; choose from {_listed(list(GPUS))}"
                )
        findings = _on_gpus(fatbin, gpus, driver) if gpus else _on_any_gpu(fatbin, driver)
        for severity, text in findings:
            problem = problems.problem(job, f"module `{name}` {text}", node, severity=severity)
            found.setdefault(problem.message, replace(problem, variant={}))
    return list(found.values())


def check_assembled(fatbins: list[PackJob], known: Known, toolchain: Toolchain) -> list[Diagnostic]:
    """`check` has taken every image to be sound. Of the finished fatbins, more is known."""
    found = []
    for job in fatbins:
        settings = job.module.settings
        if settings.supports and job in known and (unsound := known[job].contents.unassembled):
            for arch, gpus in _let_down(_fatbin(job, toolchain), settings.supports, unsound):
                text = (
                    f"module `{job.module.name}` would not load on {gpus}: its {arch} image cannot"
                    f" be assembled ({unsound[arch][0]}); correct the code, or change `archs`"
                )
                found.append(problems.problem(job, text, settings.nodes["supports"], arch))
    return found


def _let_down(
    fatbin: Fatbin, supports: dict[str, Any], unsound: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Each unsound image that `supports` counts on, and for which GPUs."""
    if gpus := [gpu.number for gpu in supports.get("gpus", ())]:
        for image in unsound:
            if taking := [gpu for gpu in gpus if str(fatbin.image_for(gpu)) == image]:
                yield image, _listed(taking)
    elif driver := supports.get("cuda_driver"):
        taken = {str(arch) for _, arch, oldest in fatbin.gpus() if oldest <= driver}
        if taken.issubset(unsound):
            yield from ((image, "any GPU") for image in sorted(taken))


def _fatbin(job: PackJob, toolchain: Toolchain) -> Fatbin:
    images = tuple(
        (arch, _ptx_version(maker, toolchain) if arch.kind == "compute" else None)
        for arch, maker in zip(job.archs, job.needs, strict=True)
    )
    return Fatbin(images, toolchain.installation.major, job.compress)


def _ptx_version(maker: Job, toolchain: Toolchain) -> Version:
    """That of the PTX which a compile or a link would give."""
    if isinstance(maker, CompileJob):
        return compatibility.ptx_written_by(maker.compiler(toolchain)[1])
    # A lone PTX file is packed as it is.
    text = next((each.data for each in prebuilt_inputs(maker) if each.kind == "ptx"), b"")
    if own := re.search(rb"^[ \t]*\.version\s+(\d{1,3})\.(\d{1,3})", text, re.MULTILINE):
        return int(own[1]), int(own[2])
    return compatibility.ptx_written_by(toolchain.abilities.nvjitlink)


def _on_gpus(fatbin: Fatbin, gpus: list[int], driver: Version | None) -> Iterator[Finding]:
    failing: dict[str, list[int]] = {}
    for gpu in gpus:
        if objection := _objection(fatbin, gpu, driver):
            failing.setdefault(objection, []).append(gpu)
    for objection, some in failing.items():
        yield "error", f"would not load on {_listed(some)}{objection}"

    chosen = {fatbin.image_for(gpu) for gpu in gpus}
    for arch, ptx in fatbin.images:
        if arch in chosen or arch.kind == "lto":
            continue
        fitting = [gpu for gpu in gpus if arch.runs_on(gpu)]
        unused = f"has a {arch} image that no GPU in `supports` would load"
        if not fitting:
            yield "warning", f"{unused}; remove it from `archs`, or list its GPU"
        elif not ptx:
            better = fatbin.image_for(fitting[0])
            yield "warning", f"{unused}: sm_{fitting[0]} takes {better}; remove it from `archs`"
        # PTX behind a cubin is there for later GPUs, so it is enough that it could load.
        elif driver and (need := fatbin.need(arch)).driver > driver and not failing:
            yield "warning", f"{unused} with a CUDA {show(driver)} driver: {_because(need)}"


def _objection(fatbin: Fatbin, gpu: int, driver: Version | None) -> str | None:
    """Why it would not load, as the end of a sentence."""
    arch, last = fatbin.image_for(gpu), compatibility.last_driver(gpu)
    if arch is None:
        held = ", ".join(str(arch) for arch, _ in fatbin.images)
        lto = any(arch.kind == "lto" for arch, _ in fatbin.images)
        note = " (LTO-IR must be linked first)" if lto else ""
        return f": it has only {held}{note}; add to `archs` a cubin for each GPU, or PTX"
    need = fatbin.need(arch, gpu)
    if last and (driver or need.driver) > last:
        fix = "lower `cuda_driver`" if driver else need.fix
        return f": no driver after CUDA {show(last)} knows that GPU; {fix}, or drop the GPU"
    if driver and need.driver > driver:
        return f" with a CUDA {show(driver)} driver: {_because(need)}; {_fix(need)}"
    return None


def _on_any_gpu(fatbin: Fatbin, driver: Version | None) -> Iterator[Finding]:
    needs = {arch: fatbin.need(arch) for arch, _ in fatbin.images if arch.kind != "lto"}
    if not driver or not needs:
        return
    old = f"a CUDA {show(driver)} driver"
    if any(oldest <= driver for _, _, oldest in fatbin.gpus()):
        for need in needs.values():
            if need.driver > driver:
                yield "warning", f"has an image that {old} would not load: {_because(need)}"
    else:
        need = min(fatbin.need(arch, arch.number) for arch in needs)
        yield "error", f"would not load on any GPU with {old}: {_because(need)}; {_fix(need)}"


def _because(need: Need) -> str:
    return f"{need.cause}, which needs a driver for CUDA {show(need.driver)} or newer"


def _fix(need: Need) -> str:
    return f"{need.fix}, or raise `cuda_driver`" if need.fix else "raise `cuda_driver`"


def _listed(gpus: list[int]) -> str:
    return ", ".join(f"sm_{gpu}" for gpu in gpus)
