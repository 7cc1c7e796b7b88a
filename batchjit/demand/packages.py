"""A package's sources, unpacked into a temporary folder, since its own may not be written."""

import os
import shutil
import tempfile
import threading

from batchjit.loader import LoadError
from batchjit_workers.files import digest, read_file


class Copy:
    """One unpacking of an archive."""

    def __init__(self, data: bytes, folder: str) -> None:
        from batchjit.output import archive

        self.folder = folder
        self.origin, self.options, self._paths = archive.unpack(data, folder)

    def is_whole(self) -> bool:
        """Cleaners of temporary folders remove single files too, and a compile may not miss one."""
        return all(map(os.path.lexists, self._paths))


class Packages:
    """Its methods may be called from many threads."""

    def __init__(self, prefix: str) -> None:
        """`prefix` starts the names of its folders."""
        self._prefix, self._lock = prefix, threading.Lock()
        self._by_checksum: dict[str, Copy] = {}
        self._folders: list[str] = []

    def whole_copy(self, path: str, checksum: str) -> Copy:
        with self._lock:
            held = self._by_checksum.get(checksum)
            if held and held.is_whole():
                return held
            if held:
                shutil.rmtree(held.folder, ignore_errors=True)
            data = read_file(path)
            if data is None or digest(data) != checksum:
                raise LoadError(
                    f"{path} is missing, or is not the one that the package was imported"
                    " with; call its reload(), or install it again"
                )
            # Never the same folder: a request that is still using that must find it damaged.
            os.makedirs(tempfile.gettempdir(), 0o700, exist_ok=True)
            self._folders.append(tempfile.mkdtemp(prefix=self._prefix))
            self._by_checksum[checksum] = Copy(data, self._folders[-1])
            return self._by_checksum[checksum]

    def close(self) -> None:
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)
