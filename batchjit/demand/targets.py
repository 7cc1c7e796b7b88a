"""Which archs to compile for on demand."""

import functools

from batchjit.demand.messages import Request
from batchjit.errors import ConfigError
from batchjit.loader import LoadError
from batchjit.manifest.load import Module
from batchjit.plan import planner
from batchjit.toolchain import archs
from batchjit.toolchain.installation import Toolchain
from batchjit_workers.arch import Arch


def of(request: Request, module: Module, toolchain: Toolchain) -> list[Arch]:
    options = request.options
    if request.gpu:
        gpus: tuple[int, ...] = (request.gpu,)
    else:
        gpus = () if options.arch else request.in_use or _installed()
    found = [_for_gpu(gpu, module, toolchain) for gpu in gpus]
    chosen = (
        [arch for arch in found if arch] if gpus else planner.archs_of(module, options, toolchain)
    )
    if not chosen:
        asked = ", ".join([f"sm_{gpu}" for gpu in gpus] or map(str, options.arch or ()))
        raise LoadError(
            f"{module.name} is only for {', '.join(map(str, module.own_archs or ()))}, and not for"
            f" {asked or 'the archs of this profile'}; if its code runs there, add to its `archs`"
        )
    return list(dict.fromkeys(chosen))


@functools.cache
def _installed() -> tuple[int, ...]:
    try:
        return tuple(arch.number for arch in archs.resolve(["native"], ()))
    except ConfigError:
        return ()


def _for_gpu(gpu: int, module: Module, toolchain: Toolchain) -> Arch | None:
    supported = toolchain.abilities.archs
    named = archs.resolve(module.own_archs or module.settings.archs, supported)
    # Code that was written for sm_90a may not compile for sm_90.
    special = [arch for arch in named if arch.suffix and arch._replace(kind="sm").runs_on(gpu)]
    if special:
        return max(special, key=lambda arch: (arch.number, arch.suffix == "a"))._replace(kind="sm")
    # A module's own list says what its code needs, which a later GPU has too.
    if module.own_archs and all(arch.suffix or arch.number > gpu for arch in named):
        return None
    # If the GPU is too old, the compiler's error says so.
    if gpu in supported or gpu < min(supported):
        return Arch("sm", gpu)
    # The GPU is newer than the compiler, so the driver must finish the work.
    return Arch("compute", max(number for number in supported if number < gpu))
