"""Lay files out in an archive so that each name leads to the same file there as here.

Copying each file to its name is not enough. If `inc` is a link to `vendor/include`, then
`inc/../config.h` is the vendor's file and not the project's, and `#pragma once` takes `inc/lib.h`
and `vendor/include/lib.h` for one header. So the archive has the real folders, and the links that
the names pass through. A folder outside the project keeps its name only if a name spells it, so
the archive says nothing of where the project lies.
"""

import os
import posixpath

TOP = "project"


class Layout:
    """A *name* is relative to the root here, and a *place* is a path in the archive."""

    def __init__(self, root: str, present: list[str], absent: list[str]) -> None:
        self._root = os.path.realpath(root)
        # The real path of each folder that a name passes through.
        self._folders = {"": self._root}
        self._spelled: set[str] = set()
        self._folder_links: dict[str, str] = {}
        for name in present:
            self._enter(os.path.dirname(name))
        for name in absent:
            # It must not climb out of the archive, to whatever lies around that.
            steps = name.split("/")
            for end in (end for end, step in enumerate(steps, 1) if step == ".."):
                if os.path.isdir(f"{root}/{(folder := '/'.join(steps[:end]))}"):
                    self._enter(folder)

        self._entered = set(self._folders.values())
        self._places: dict[str, str] = {}
        self._unnamed = 0
        self.root = self._place(self._root)
        self.folders = sorted({self._place(each) for each in self._folders.values()})
        # From the place of each link to that of its target.
        self.links = {self._place(at): self._place(to) for at, to in self._folder_links.items()}
        # For the place of each file, the first of its names.
        self.files: dict[str, str] = {}
        first_places: dict[tuple[int, int], str] = {}
        for name in present:
            folder, base = os.path.split(name)
            place = f"{self._place(self._folders[folder])}/{base}"
            status = os.stat(f"{root}/{name}")
            first = first_places.setdefault((status.st_dev, status.st_ino), place)
            if place == first:
                self.files.setdefault(place, name)
            else:
                self.links[place] = first

    def empty_folders(self) -> list[str]:
        holding = {posixpath.dirname(each) for each in (*self.files, *self.folders)}
        return [each for each in self.folders if each not in holding]

    def _enter(self, folder: str) -> str:
        if folder not in self._folders:
            above, step = os.path.split(folder)
            here = os.path.normpath(f"{self._enter(above).rstrip('/')}/{step}")
            self._folders[folder] = real = os.path.realpath(here)
            if step not in (".", ".."):
                self._spelled.add(here)
            if real != here:
                self._folder_links[here] = real
        return self._folders[folder]

    def _place(self, path: str) -> str:
        if path not in self._places:
            above, base = os.path.split(path)
            if path in self._spelled or path.startswith(f"{self._root}/"):
                place = f"{self._place(above)}/{base}"
            elif above in self._entered and above != path:
                # Hidden, so that no glob in `sources` gets a further match.
                place = f"{self._place(above)}/.{self._number()}"
            else:
                place = f"linked-{self._number()}" if self._places else TOP
            self._places[path] = place
        return self._places[path]

    def _number(self) -> int:
        self._unnamed += 1
        return self._unnamed
