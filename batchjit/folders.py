"""Find the folders in which a change to a build's inputs would show, for `watch` and for make."""

import glob
import os
import re
from collections.abc import Iterable

from batchjit.snapshot import Snapshot


def that_show_changes(snapshot: Snapshot, names: Iterable[str]) -> set[str]:
    """To these names, or to the matches of one of the snapshot's globs."""
    view = snapshot.view

    def located(pattern: str) -> list[str]:
        return list(map(view.locate, glob.glob(pattern, root_dir=view.root, recursive=True)))

    paths = {view.locate(name) for name in names}
    folders: set[str] = set()
    for pattern in snapshot.globs.copy():
        # A last `**` matches in every folder below.
        parts = re.sub(r"(?<![^/])\*\*$", "**/*", pattern).split("/")
        for depth, part in enumerate(parts):
            above = "/".join([*parts[:depth], ""]) or "./"
            if depth == len(parts) - 1 or glob.has_magic(above + part):
                folders.update(located(above) or [view.locate(above)])
                folders.add(view.locate(above.partition("*")[0]))
                # A link that leads nowhere becomes a match once its target appears.
                paths.update(filter(os.path.islink, located(above + part)))
    paths.update(f"{folder}/any" for folder in folders)
    return {_nearest_folder(os.path.dirname(each)) for each in Routes().of_all(paths)}


def unreadable(snapshot: Snapshot) -> list[str]:
    """The folders that a glob passed over in silence."""
    # A pattern within one folder fails by itself, as it matches nothing.
    if not any("**" in each or glob.has_magic(os.path.dirname(each)) for each in snapshot.globs):
        return []
    searched = that_show_changes(snapshot, ())
    return sorted(each for each in searched if not os.access(each, os.R_OK | os.X_OK))


class Routes:
    """Follows paths as the system does, and looks at each folder once."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[str, ...]] = {"/": ("/",)}

    def of(self, path: str) -> tuple[str, ...]:
        """Each symbolic link that an absolute path passes through, and then where it ends."""
        if path not in self._known:
            folder, _, name = path.rpartition("/")
            *links, real = self.of(folder or "/")
            here = os.path.normpath(os.path.join(real, name))
            # This is also the answer where a link leads back to itself.
            self._known[path] = (*links, here)
            if os.path.islink(here):
                self._known[path] += self.of(os.path.join(real, os.readlink(here)))
        return self._known[path]

    def of_all(self, paths: Iterable[str]) -> set[str]:
        return {each for path in paths for each in self.of(path)}


def _nearest_folder(path: str) -> str:
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path
