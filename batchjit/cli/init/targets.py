"""Turn a command's -gencode, -arch and -code into `archs`."""

import re
from collections.abc import Iterator, Sequence

from batchjit.cli.init.draft import Settings
from batchjit.cli.init.notes import Notes

OPTION = re.compile(
    r"(?:(-arch|--gpu-architecture)|(-code|--gpu-code)|-gencode|--generate-code)=(.+)"
)

_NAME = re.compile(r"(?:sm|compute|lto)_(\w+)")
_OWN_ARCH = "warning: each image is compiled for its own arch, so __CUDA_ARCH__ changes for"
_NO_ARCH = "warning: where a command names no arch, nvcc's default gives way to"


def archs_of(options: Sequence[str], notes: Notes) -> list[str]:
    """With `lto_XX` where the command has it."""
    archs = []
    for virtual, image in _images(options):
        parsed, made = _NAME.fullmatch(virtual), _NAME.fullmatch(image)
        if parsed and made and parsed[1] != made[1]:
            # Code for a family stays that, even if `code` does not say so.
            image += "f" * (parsed[1].endswith("f") and made[1].isdigit())
            if not image.endswith(f"_{parsed[1]}"):
                notes.add(_OWN_ARCH, f"arch={virtual},code={made[0]}")
        archs.append(image)
    if not archs:
        notes.add(_NO_ARCH, *Settings().archs)
    return archs or list(Settings().archs)


def _images(options: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The arch that the source is parsed for, and the image's."""
    found = list(filter(None, map(OPTION.fullmatch, options)))
    # The last one holds.
    arch = next((each[3] for each in reversed(found) if each[1]), "")
    for each in found:
        if not each[1]:
            own = re.search(r"arch=(\w+)", each[3])
            for image in _NAME.finditer(re.sub(r"arch=\w+", "", each[3])):
                yield own[1] if own else arch, image[0]
    if arch and not any(each[2] for each in found):
        # A real arch brings its PTX along.
        ptx = arch.replace("sm_", "compute_")
        plain = [ptx[:-1]] if re.fullmatch(r"sm_\d+[af]", arch) else []
        yield from ((each, each) for each in (arch, ptx, *plain))
