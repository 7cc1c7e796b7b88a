"""Archs: their spellings in nvcc, PyTorch and CMake, and what the special names stand for."""

import re
from collections.abc import Iterable, Sequence

from batchjit.errors import ConfigError
from batchjit_workers.arch import Arch

_SPECIAL = ("all", "all-major", "native")
_SPELLING = re.compile(
    r"(?:(sm|compute|lto)_?)?(\d{1,2}\.\d|\d{2,3})([af]?)(\+ptx|-real|-virtual)?"
)


Choice = Arch | str
"""An arch, or a special name that needs the compiler or the GPU to resolve."""


def parse(text: str) -> list[Choice]:
    choices: list[Choice] = []
    for word in re.findall(r"[^\s,;]+", text):
        if word.lower() in _SPECIAL:
            choices.append(word.lower())
            continue
        found = _SPELLING.fullmatch(word.lower())
        if not found or (found[1] and found[4] and (found[1], found[4]) != ("sm", "+ptx")):
            raise ValueError(
                f"`{word}` is not an arch; write one like sm_90a, compute_90, lto_90, 8.6+PTX,"
                " 90-real, all-major or native"
            )
        kinds = {"+ptx": ["sm", "compute"], "-virtual": ["compute"]}.get(found[4])
        number = int(found[2].replace(".", ""))
        choices += [Arch(kind, number, found[3]) for kind in kinds or [found[1] or "sm"]]
    return choices


def resolve(choices: Iterable[Choice], supported: Sequence[int]) -> list[Arch]:
    """Expand the special names as nvcc does, and drop repeats."""
    archs: list[Arch] = []
    for choice in choices:
        if isinstance(choice, Arch):
            archs.append(choice)
        elif choice == "native":
            archs += [Arch("sm", number) for number in _installed_gpus()]
        else:
            majors = [n for n in supported if n % 10 == 0 or n == min(supported)]
            archs += [Arch("sm", n) for n in (supported if choice == "all" else majors)]
            archs.append(Arch("compute", max(majors)))
    return list(dict.fromkeys(archs))


def keep(own: Iterable[Arch], asked: Sequence[Arch]) -> list[Arch]:
    """Filter a module's own archs: `9.0` keeps all of that number, and `100f` drops `sm_100a`."""
    return [
        arch
        for arch in own
        if any(
            arch.number == other.number and (not other.suffix or arch.suffix in ("", other.suffix))
            for other in asked
        )
    ]


def _installed_gpus() -> list[int]:
    import ctypes

    count, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    numbers = set()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        pass
    else:
        if driver.cuInit(0) == 0:
            driver.cuDeviceGetCount(ctypes.byref(count))
        for device in range(count.value):
            driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), device)
            numbers.add(major.value * 10 + minor.value)
    if not numbers:
        raise ConfigError("the arch `native` needs a GPU, and none was found; name one, like sm_80")
    return sorted(numbers)
