"""List the kernels, variables and resources of a cubin or of PTX."""

import re
import struct
from collections.abc import Container, Iterable

from batchjit_workers.arch import Arch
from batchjit_workers.images import elf, parameters, ptx
from batchjit_workers.images.symbols import demangle
from batchjit_workers.protocol import Contents, Resources

_ENTRY = 0x10
_FRAME_SIZE, _STACK_SIZE, _REGISTERS = 0x11, 0x12, 0x2F
_UNKNOWN = 0xFFFFFFFF
# A plain object, and CUDA's own kind for one in relocatable code.
_VARIABLE_KINDS = (elf.OBJECT, 13)
_ACCELERATED = 9
# From sm_90 on, a kernel's shared section starts with this much that belongs to the system.
_RESERVED_SHARED = 1024
# libcudadevrt.a brings dozens of static kernels of its own, whose symbols name its source.
_DEVICE_RUNTIME = "_cuda_device_runtime_cu"

_PTX_KERNEL = re.compile(r"^[ \t]*(?:\.(?:visible|weak)\s+)?\.entry\s+([\w$]+)", re.MULTILINE)


def cubin_arch(cubin: elf.Elf) -> Arch:
    if cubin.abi_version < 8:
        return Arch("sm", cubin.flags & 0xFF, "a" if cubin.flags & 0x800 else "")
    marked = dict(elf.attributes(cubin.read(".nv.compat"))).get(_ACCELERATED, b"\0")[0]
    return Arch("sm", cubin.flags >> 8 & 0xFF, "a" if marked or cubin.flags & 8 else "")


def _variables(symbols: Iterable[str], wanted: Container[str] | None) -> dict[str, str]:
    """Only the wanted ones, if any are named: CUB's headers alone bring a thousand."""
    return {name: demangle(name) for name in symbols if wanted is None or name in wanted}


def of_cubin(data: bytes, spills: dict[str, int], wanted: Container[str] | None) -> Contents:
    cubin = elf.Elf(data)
    symbols = cubin.symbols()
    figures = {
        (attribute, symbol): value
        for attribute, payload in elf.attributes(cubin.read(".nv.info"))
        if attribute in (_FRAME_SIZE, _STACK_SIZE, _REGISTERS)
        for symbol, value in [struct.unpack("<II", payload)]
    }
    calls: dict[int, list[int]] = {}
    for caller, callee in struct.iter_unpack("<Ii", cubin.read(".nv.callgraph")):
        if callee < -1:  # Tables of another meaning follow.
            break
        if callee > 0:
            calls.setdefault(caller, []).append(callee)
    reserved = _RESERVED_SHARED if cubin_arch(cubin).number >= 90 else 0

    resources = {}
    for number, symbol in enumerate(symbols):
        is_kernel = symbol.kind == elf.FUNCTION and symbol.other & _ENTRY and symbol.defined
        if is_kernel and _DEVICE_RUNTIME not in symbol.name:
            reached = {symbols[callee].name for callee in _reach(number, calls)}
            if spills:
                reached |= {s.name for s in symbols if s.name.startswith(f"${symbol.name}$")}
            stack = figures.get((_STACK_SIZE, number), _UNKNOWN)
            shared = cubin.sections.get(f".nv.shared.{symbol.name}")
            resources[symbol.name] = Resources(
                registers=figures.get((_REGISTERS, number), 0),
                spill_bytes=sum(spills.get(name, 0) for name in reached),
                # Recursion has no bound; the kernel's own frame is what is known.
                stack_bytes=figures.get((_FRAME_SIZE, number), 0) if stack == _UNKNOWN else stack,
                static_shared_bytes=max(shared.size - reserved, 0) if shared else 0,
            )
    variables = [s.name for s in symbols if s.defined and s.kind in _VARIABLE_KINDS]
    kernels = {name: demangle(name) for name in resources}
    return Contents(
        kernels=kernels,
        parameters=parameters.of_cubin(cubin, kernels),
        variables=_variables((name for name in variables if name[:1] not in ".$"), wanted),
        resources=resources,
        spills=spills if cubin.kind == elf.RELOCATABLE else {},
    )


def _reach(start: int, calls: dict[int, list[int]]) -> set[int]:
    seen, waiting = {start}, [start]
    while waiting:
        fresh = set(calls.get(waiting.pop(), ())) - seen
        seen |= fresh
        waiting += fresh
    return seen


def kernels_of_ptx(code: str) -> dict[str, str]:
    return {name: demangle(name) for name in _PTX_KERNEL.findall(code)}


def of_ptx(data: bytes, wanted: Container[str] | None) -> Contents:
    text = ptx.code(data)
    kernels = kernels_of_ptx(text)
    return Contents(
        kernels=kernels,
        parameters=parameters.of_ptx(text, kernels),
        variables=_variables((each.symbol for each in ptx.variables(text)), wanted),
        ptx_version=ptx.directive(data, "version"),
    )
