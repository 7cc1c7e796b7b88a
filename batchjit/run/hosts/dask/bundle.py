"""The files that travel to a cluster: the sources, their headers and the include folders."""

import functools
import os
from collections.abc import Collection, Iterator

from batchjit import headers
from batchjit.errors import ConfigError
from batchjit.plan.jobs.base import Job
from batchjit.snapshot import Snapshot
from batchjit.text import GIB, MIB, show_size
from batchjit_workers.cpp.options import preprocessing
from batchjit_workers.files import digest, read_file

_MAX_FILE_BYTES = 32 * MIB
_MAX_BYTES = GIB


class Bundle:
    def __init__(self, jobs: list[Job], snapshot: Snapshot, toolkit: Collection[str]) -> None:
        self._jobs, self._snapshot, self._toolkit = jobs, snapshot, toolkit
        self.contents: dict[str, bytes] = {}
        # By path here: its digest, and the first path of the same file, which #pragma once sees.
        self.files: dict[str, tuple[str, str]] = {}
        self._first_paths: dict[tuple[int, int], str] = {}
        self._size = 0
        options: set[str] = set()
        beside: set[str] = set()
        for job in jobs:
            if not job.recipe:
                continue
            self.contents[job.recipe.source_digest] = job.text
            options.update(job.recipe.options)
            if job.recipe.stand_ins:
                options.add(f"-I{job.recipe.stand_ins}")
            beside.add(os.path.dirname(job.recipe.source))

        located = self._located
        self.folders = {located(name) for name in ("", *beside)}
        for name in sorted(beside):
            for path in self._walk(located(name)):
                if headers.is_source(path):
                    self._add(path)
        given = preprocessing(tuple(sorted(options)))
        for folder in (located(each) for each in given.folders if each not in toolkit):
            self.folders.add(folder)
            for path in self._walk(folder):
                self._add(path)
        for name in given.pre_included:
            self._add(located(name))
        self.folders = set(filter(os.path.isdir, self.folders))

    def is_outdated(self, name: str) -> bool:
        """Whether a file would travel otherwise now: it was edited, made or removed since."""
        path = self._located(name)
        return self.files.get(path) != self._packed_again.files.get(path)

    @functools.cached_property
    def _packed_again(self) -> "Bundle":
        return Bundle(self._jobs, self._snapshot, self._toolkit)

    def _located(self, name: str) -> str:
        return os.path.normpath(self._snapshot.view.locate(name))

    def _walk(self, folder: str) -> Iterator[str]:
        return headers.files_under(folder, skip=lambda inner: inner == self._snapshot.out)

    def _add(self, path: str) -> None:
        if path in self.files or not os.path.isfile(path):
            return
        status = os.stat(path)
        data = read_file(path) if status.st_size <= _MAX_FILE_BYTES else None
        if data is None or b"\0" in data:
            return
        self._size += len(data)
        if self._size > _MAX_BYTES:
            raise ConfigError(
                f"--dask: more than {show_size(_MAX_BYTES)} would travel to each node, as of"
                f" {os.path.dirname(path)}; narrow `include_dirs` to the folders with headers"
            )
        first = self._first_paths.setdefault((status.st_dev, status.st_ino), path)
        self.files[path] = digest(data), first
        self.contents[self.files[path][0]] = data
