"""Guess the include folders of sources that come with no commands."""

import os
from collections.abc import Sequence
from pathlib import Path

from batchjit.cli.init.draft import Folder
from batchjit.cli.init.includes import Files
from batchjit.cli.init.notes import Notes
from batchjit.plan.aliases import STAND_INS_FOLDER
from batchjit_workers.cpp.includes import Include

_GUESSED = "warning: several files fit an #include, so check `include_dirs`"
_TOOLKITS = "the compiler's own"


class Guesser:
    def __init__(self, names: Sequence[str], files: Files, toolkit: Sequence[str]) -> None:
        """`names` are the project's files, and `toolkit` the folders that any build searches."""
        self._files, self._given = files, [*toolkit, STAND_INS_FOLDER, "/usr/include"]
        self._by_base_name: dict[str, list[str]] = {}
        for name in names:
            self._by_base_name.setdefault(os.path.basename(name), []).append(name)
        self._names = set(names)

    def of(self, sources: Sequence[str]) -> tuple[Folder, ...]:
        """The folder nearest to each includer, with those nearest to the source first."""
        folders: set[str] = set()
        reached = list(sources)
        for name in reached:
            for include in self._files.includes(name):
                found = self._beside(name, include)
                # A <math.h> of the project's is hardly meant, but its own copy of CUB is.
                is_bare = not include.quoted and "/" not in include.name
                if not found and not (is_bare and self._compiler_has(include)):
                    fitting = _nearest_first(self._fitting(include), sources[0], name)
                    folders.update(fitting[:1])
                    found = os.path.normpath(f"{fitting[0]}/{include.name}") if fitting else None
                if found and found not in reached:
                    reached.append(found)
        return tuple(map(Folder, _nearest_first(sorted(folders), sources[0])))

    def doubts(self, sources: Sequence[str], folders: Sequence[Folder], notes: Notes) -> bool:
        """Note each include of these sources that could mean another file. True if there is one."""
        found = False
        for name in self._files.reached(sources, folders):
            for include in self._files.includes(name):
                fitting = [] if self._beside(name, include) else self._fitting(include)
                if len(fitting) + self._compiler_has(include) > 1:
                    taken = next((e.path for e in folders if e.path in fitting), _TOOLKITS)
                    notes.add(_GUESSED, f"{name} gets {include.name} from {taken}")
                    found = True
        return found

    def _beside(self, includer: str, include: Include) -> str | None:
        places = map(os.path.normpath, include.places(includer, ()))
        return next((each for each in places if each in self._names), None)

    def _fitting(self, include: Include) -> list[str]:
        """The folders through which it would find one of the project's files."""
        alike = self._by_base_name.get(os.path.basename(include.name), ())
        matches = (each for each in alike if f"/{each}".endswith(f"/{include.name}"))
        return [each.removesuffix(include.name).rstrip("/") or "." for each in matches]

    def _compiler_has(self, include: Include) -> bool:
        return any(os.path.isfile(f"{each}/{include.name}") for each in self._given)


def _nearest_first(folders: Sequence[str], *files: str) -> list[str]:
    def shared(folder: str, file: str) -> int:
        return len(Path(os.path.commonpath([folder, os.path.dirname(file)])).parts)

    def distance(folder: str) -> list[int]:
        # The last file is the includer, which counts most.
        return [*(-shared(folder, file) for file in reversed(files)), folder.count("/")]

    return sorted(folders, key=distance)
