"""An arch, and the one rule for which code fits which target."""

import re
from typing import NamedTuple

# NVIDIA promises no binary compatibility to or from a Tegra.
_TEGRA = {53, 62, 72, 87, 88, 101}


class Arch(NamedTuple):
    kind: str  # sm (a cubin), compute (PTX) or lto (LTO-IR)
    number: int
    suffix: str = ""  # a: for this number alone. f: for its family, such as 100 and 103.

    def __str__(self) -> str:
        return f"{self.kind}_{self.number}{self.suffix}"

    @classmethod
    def named(cls, name: str) -> "Arch":
        """The inverse of `str`."""
        found = re.fullmatch(r"(sm|compute|lto)_(\d+)([af]?)", name)
        if not found:
            raise ValueError(f"`{name}` is not an arch")
        return cls(found[1], int(found[2]), found[3])

    def fits(self, target: "Arch") -> bool:
        """Whether code for this arch can become part of an image for the target."""
        if self.suffix == "a":
            return (target.number, target.suffix) == (self.number, "a")
        if self.number > target.number:
            return False
        if self.kind != "sm" and not self.suffix:
            return True
        # A cubin never leaves its family, but PTX without a suffix would.
        stays = target.kind == "sm" or bool(target.suffix)
        return stays and self.number // 10 == target.number // 10

    def runs_on(self, gpu: int) -> bool:
        """Whether a GPU can load this image, given a new enough driver. The loader has a copy."""
        if self.kind == "lto" or not self.fits(Arch("sm", gpu, "a")):
            return False
        portable = self.kind == "compute" and not self.suffix
        return portable or self.number == gpu or not {self.number, gpu} & _TEGRA
