"""The hatchling build hook, `[tool.hatch.build.hooks.batchjit]`."""

import glob
import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.plugin import hookimpl

from batchjit.errors import BatchjitError, ConfigError

_TABLE = "pyproject.toml: tool.hatch.build.hooks.batchjit"
# hatchling itself reads these in every hook's table.
_COMMON = {
    "dependencies",
    "enable-by-default",
    "require-runtime-dependencies",
    "require-runtime-features",
}


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    PLUGIN_NAME = "batchjit"

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        try:
            self._add_files(version, build_data)
        except BatchjitError as error:
            self.app.abort(f"error: batchjit: {error}")

    def _add_files(self, version: str, build_data: dict[str, Any]) -> None:
        from batchjit.hooks import sdist
        from batchjit.hooks.package import Package

        if unknown := self.config.keys() - _COMMON - {"manifest"}:
            key = min(unknown)
            raise ConfigError(
                f"{_TABLE}.{key}: unknown key; this table takes only `manifest`, and the"
                " manifest's own keys go under [tool.batchjit]"
            )
        manifest = self.config.get("manifest", ".")
        if not isinstance(manifest, str):
            raise ConfigError(f"{_TABLE}.manifest: expected a path in quotes")
        package = Package(self.root, manifest)

        names = []
        if self.target_name == "sdist":
            names = sdist.files(package, self.app.display_warning)
            # A hook has no other way to leave files out: here, those of an earlier build.
            built = (f"{package.out}/{name}" for name in package.outputs())
            self.build_config.build_reserved_paths.update(built)
        elif self.target_name == "wheel":
            package.build()
            if version == "editable":
                # A generated package must be seen, even if git ignores it, to get on the path.
                build_data["artifacts"].append(f"/{glob.escape(package.out)}/__init__.py")
            else:
                names = [f"{package.out}/{name}" for name in package.outputs()]
        build_data["force_include"].update({os.path.join(self.root, name): name for name in names})


@hookimpl
def hatch_register_build_hook() -> type[Hook]:
    return Hook
