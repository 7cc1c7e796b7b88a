"""What both backends need: a project's manifest, and the files that building it gives."""

import os

from batchjit.errors import ConfigError
from batchjit.manifest import load
from batchjit.output import folder as outputs
from batchjit.output import index
from batchjit.text import shown


class Package:
    def __init__(self, root: str, manifest: str = ".") -> None:
        self.root = os.path.abspath(root)
        self.manifest = load.load(load.find(os.path.abspath(os.path.join(root, manifest))))
        # Relative to the project, as the backends want it.
        self.out = os.path.relpath(self.manifest.out, self.root)
        default = self.manifest.out == os.path.join(self.manifest.root, "build", "kernels")
        if default or self.out.split("/")[0] in (".", ".."):
            raise self.misplaced('name a package folder, like out = "src/mypackage/kernels"')

    def misplaced(self, fix: str) -> ConfigError:
        return ConfigError(
            f"{shown(self.manifest.path)}: out: `{self.out}` cannot go into a wheel; {fix}"
        )

    def build(self) -> None:
        """Build in place, which also serves an editable install."""
        from batchjit import api

        api.build(self.manifest.path)

    def outputs(self) -> list[str]:
        return built_in(self.manifest.out)


def built_in(folder: str) -> list[str]:
    """The names of the files that a build left in a folder."""
    found = outputs.earlier_index(folder)
    return sorted({*found.listed(), index.FILE}) if found else []
