"""Build the modules that `init` has in mind, each as far as it goes."""

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

import msgspec

from batchjit import events, options
from batchjit.cli.init import draft, same_code
from batchjit.cli.init.draft import Module
from batchjit.errors import BuildError, ConfigError
from batchjit.manifest import load
from batchjit.run.control import Background
from batchjit.session import Session

# By the module's place in the list.
Built = dict[int, same_code.Built]


class Trials:
    """Real builds, through the cache, so that the first `batchjit build` reuses their cubins."""

    def __init__(self, root: Path, cuda: str) -> None:
        self._root, self._cuda = root, cuda

    def _manifest(self, modules: Mapping[int, Module]) -> "tempfile._TemporaryFileWrapper[bytes]":
        numbered = [
            each._replace(name=f"m{number}", settings=each.settings._replace(compress="none"))
            for number, each in modules.items()
        ]
        text = draft.manifest('name = "trial"\n', numbered).encode()
        # Its paths start from the folder that it is in.
        file = tempfile.NamedTemporaryFile(dir=self._root, prefix=".init-", buffering=0)  # noqa: SIM115
        file.write(text)
        return file

    def check(self, modules: Mapping[int, Module]) -> None:
        with self._manifest(modules) as file:
            try:
                load.load(file.name)
            except ConfigError as error:
                problem = _without_place(error)
                raise ConfigError(f"no manifest can say what these files need: {problem}") from None

    def build(self, modules: Mapping[int, Module]) -> tuple[Built, dict[int, str]]:
        """The modules that build, and the first error of each other one."""
        built: Built = {}
        failed: dict[int, str] = {}
        # A refused option or a missing file stops a whole build, so those each get their own.
        alike: dict[object, dict[int, Module]] = {}
        for number, module in modules.items():
            present = all((self._root / each).is_file() for each in module.sources)
            settings = module.settings._replace(include_dirs=(), defines=())
            alike.setdefault(settings if present else number, {})[number] = module
        for group in alike.values():
            while group:
                done, errors = self._attempt(group)
                built, failed = built | done, failed | errors
                group = {n: each for n, each in group.items() if n not in built and n not in failed}
        return built, failed

    def _attempt(self, modules: Mapping[int, Module]) -> tuple[Built, dict[int, str]]:
        errors: dict[int, str] = {}

        def listen(event: events.Event) -> None:
            if isinstance(event, events.Diagnostic) and event.severity == "error" and event.module:
                place = f"{os.path.basename(event.file)}:{event.line}: " if event.file else ""
                message = place + re.split(r"\n|\. ", event.message)[0]
                errors.setdefault(int(event.module[1:]), message)

        with self._manifest(modules) as file, tempfile.TemporaryDirectory(prefix="init-") as out:
            given = options.resolve({"out": out, "keep_going": True, "cuda": self._cuda})
            chosen = msgspec.structs.replace(given, arch=None, profile=None, remote_cache=None)
            try:
                with Session(file.name, chosen, listen) as session:
                    Background(session.build).result()
            except ConfigError as error:
                return {}, dict.fromkeys(modules, _without_place(error).partition("; ")[0])
            except BuildError:
                if not errors:
                    raise
                return {}, errors
            assert session.index
            return {
                int(entry.name[1:]): same_code.Built(entry, Path(out, entry.file).read_bytes())
                for entry in session.index.modules
            }, {}


def _without_place(error: ConfigError) -> str:
    """The trial's manifest is gone by the time that anyone reads this."""
    return re.sub(r"^.*?\.init-\w+(?::\d+)*: (?:(?:modules\.m\d+|defaults)\.?)?", "", str(error))
