"""NVIDIA's rules for which image a GPU loads, and how new its driver must be.

A driver is named by the CUDA version that nvidia-smi shows. docs/ci.md lists the rules.
"""

from collections.abc import Iterable
from typing import NamedTuple

from batchjit_workers.arch import Arch

Version = tuple[int, int]

# No driver older than this is reasoned about.
_OLDEST = (11, 0)
# By compute capability: the first driver that knows the GPU.
GPUS: dict[int, Version] = {
    **dict.fromkeys([50, 52, 53, 60, 61, 62, 70, 72, 75, 80], _OLDEST),
    86: (11, 1),
    87: (11, 4),
    88: (13, 0),
    89: (11, 8),
    90: (11, 8),
    100: (12, 8),
    101: (12, 8),
    103: (12, 9),
    107: (13, 4),
    110: (13, 0),
    120: (12, 8),
    121: (12, 9),
}
# PTX X.Y came with CUDA (X + 4).Y, but for these: CUDA 12.6 brought no new version.
_PTX_OUT_OF_STEP = {(8, 6): (12, 7), (8, 7): (12, 8), (8, 8): (12, 9)}


class Need(NamedTuple):
    """The oldest driver that will do, what asks for it, and how to ask for less."""

    driver: Version
    cause: str
    fix: str


class Fatbin(NamedTuple):
    """All that decides where a fatbin loads."""

    # Each image, with its PTX version if it is PTX.
    images: tuple[tuple[Arch, Version | None], ...]
    cuda_major: int
    compress: str | None

    def image_for(self, gpu: int) -> Arch | None:
        """The driver takes a cubin before PTX, then the nearest arch, then the most specific."""
        return max(
            (arch for arch, _ in self.images if arch.runs_on(gpu)),
            key=lambda arch: (arch.kind == "sm", arch.number, ("", "f", "a").index(arch.suffix)),
            default=None,
        )

    def need(self, arch: Arch, gpu: int | None = None) -> Need:
        """What it takes to load one of the images, on that GPU if one is given."""
        if ptx := dict(self.images)[arch]:
            fix = f"add {f'sm_{gpu}' if gpu else 'a cubin'} to `archs`"
            needs = [Need(driver_for_ptx(ptx), f"{arch} is PTX {show(ptx)}", fix)]
        else:
            cause = f"{arch} is a cubin from CUDA {self.cuda_major}"
            fix = f"set `cuda = {self.cuda_major - 1}`" if self.cuda_major > 12 else ""
            needs = [Need((self.cuda_major, 0), cause, fix)]
        # "speed" is LZ4, which drivers have long read. The other modes are Zstandard.
        if self.compress not in ("none", "speed"):
            cause = f'the fatbin has compress = "{self.compress}"'
            needs.append(Need((12, 4), cause, 'set `compress = "speed"`'))
        if gpu:
            needs.insert(0, Need(first_driver(gpu), f"the GPU is an sm_{gpu}", ""))
        return max(needs, key=lambda need: need.driver)

    def gpus(self) -> Iterable[tuple[int, Arch, Version]]:
        """Each GPU that can load it, with the image that it takes and the oldest driver."""
        for gpu in sorted({*GPUS, *(arch.number for arch, _ in self.images)}):
            if arch := self.image_for(gpu):
                driver = self.need(arch, gpu).driver
                if driver <= (last_driver(gpu) or driver):
                    yield gpu, arch, driver


def first_driver(gpu: int) -> Version:
    # A GPU that is newer than this table needs at least what the newest in it needs.
    return GPUS.get(gpu) or max(GPUS.values())


def last_driver(gpu: int) -> Version | None:
    """Maxwell, Pascal and Volta end with the R580 driver. CUDA 13 calls sm_101 sm_110."""
    return (13, 0) if gpu < 75 else (12, 9) if gpu == 101 else None


def driver_for_ptx(ptx: Version) -> Version:
    """The loader has a copy."""
    return _PTX_OUT_OF_STEP.get(ptx) or max((ptx[0] + 4, ptx[1]), _OLDEST)


def ptx_written_by(compiler: Version) -> Version:
    major, minor = compiler
    return major - 4, minor - (major == 12 and minor > 5)


def show(version: Version) -> str:
    return "{}.{}".format(*version)
