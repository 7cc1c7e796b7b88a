"""`build_kernels`: a step of setuptools' `build`, following its SubCommand protocol."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from setuptools import Command
from setuptools.errors import SetupError

from batchjit.errors import BatchjitError
from batchjit.hooks import sdist
from batchjit.hooks.package import Package, built_in


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    """setuptools prints its own errors without a traceback."""
    try:
        yield
    except BatchjitError as error:
        raise SetupError(f"batchjit: {error}") from None


class BuildKernels(Command):
    command_name = "build_kernels"
    description = "build CUDA kernels with batchjit"
    user_options: ClassVar[list[Any]] = []
    editable_mode = False

    def initialize_options(self) -> None:
        self.build_lib: str | None = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build", ("build_lib", "build_lib"))
        with _reported():
            self._package = Package(self.distribution.src_root or ".")

    def run(self) -> None:
        with _reported():
            place = self._place()
            self._package.build()
            # setuptools looked for packages before the build, which may have made the only one.
            packages = self.distribution.packages or []
            if place.parts[0] not in {name.split(".")[0] for name in packages}:
                self.distribution.packages = [*packages, ".".join(place.parts)]
            if self.editable_mode:
                return
            # build/lib outlives a build, and all that is in it goes into the wheel.
            folder = Path(self.build_lib or "", place)
            for name in built_in(str(folder)):
                (folder / name).unlink(missing_ok=True)
            folder.mkdir(parents=True, exist_ok=True)
            for target, source in self.get_output_mapping().items():
                shutil.copyfile(source, target)

    def get_source_files(self) -> list[str]:
        with _reported():
            return sdist.files(self._package, self.warn)

    def get_outputs(self) -> list[str]:
        return list(self.get_output_mapping())

    def get_output_mapping(self) -> dict[str, str]:
        folder = Path(self.build_lib or "", self._place())
        return {str(folder / n): f"{self._package.out}/{n}" for n in self._package.outputs()}

    def _place(self) -> Path:
        """Where `out` lies in the wheel."""
        out = Path(self._package.out)
        folders = {"": ".", **(self.distribution.package_dir or {})}
        names = {Path(os.path.relpath(folder)): name for name, folder in folders.items()}
        nearest = next((each for each in (out, *out.parents) if each in names), None)
        place = Path(*names[nearest].split("."), out.relative_to(nearest)) if nearest else Path()
        if place.parts[:1] in ((), ("src",)):
            raise self._package.misplaced(
                "name a folder in one of the packages, or set tool.setuptools.package-dir"
            )
        return place
