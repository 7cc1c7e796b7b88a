"""The output folder: taking turns at it, and publishing into it."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator, Mapping

from batchjit.cache.store import Store
from batchjit.errors import BuildError, ConfigError
from batchjit.output import index
from batchjit.output.index import Index
from batchjit.output.ownership import Ownership
from batchjit.snapshot import Snapshot
from batchjit.text import shown
from batchjit_workers.files import digest, read_file

_STAGED = ".batchjit-staged-"


class Folder:
    """An output folder as a build found it."""

    def __init__(self, snapshot: Snapshot, store: Store) -> None:
        self.path = snapshot.out
        self.earlier = earlier_index(self.path)
        self.ownership = Ownership(snapshot, self.earlier, store)

    def read(self, name: str) -> bytes | None:
        return read_file(f"{self.path}/{name}")

    def digest_of(self, name: str) -> str | None:
        data = self.read(name)
        return None if data is None else digest(data)

    def replace(
        self, files: Mapping[str, Callable[[], bytes]], digests: dict[str, str], built: Index
    ) -> None:
        """Write these files, and remove those that only the earlier index lists."""
        self.ownership.claim(list(files), digests)
        replace_files(self.path, files, self.ownership.stale(built))


@contextlib.contextmanager
def locked(folder: str, notice: Callable[[str], None], check: Callable[[], None]) -> Iterator[None]:
    """Hold the folder, making it if need be. `check` may raise to give up waiting.

    The lock is the kernel's, on the folder itself, so a killed build leaves nothing behind.
    """
    made, retries = [], 10
    while True:
        missing = folder
        while not os.path.lexists(missing):
            made.append(missing)
            missing = os.path.dirname(missing)
        try:
            os.makedirs(folder, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            # A failed build may just have removed the folder that it had made.
            if isinstance(error, FileNotFoundError) and (retries := retries - 1) > 0:
                continue
            raise ConfigError(
                f"cannot use {shown(folder)} as the output folder ({error.strerror});"
                " change `out`, or pass --out"
            ) from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            notice(f"waiting for another build of {shown(folder)}")
            check()
            time.sleep(0.05)
            continue
        except OSError as error:
            notice(f"cannot lock {shown(folder)} ({error.strerror}); run one build of it at a time")
        if os.fstat(descriptor).st_nlink:
            break
        os.close(descriptor)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            for each in dict.fromkeys(made):
                os.rmdir(each)
        os.close(descriptor)


def earlier_index(folder: str) -> Index | None:
    """The folder's index. A damaged one counts as none, but another program's is not replaced."""
    path = f"{folder}/{index.FILE}"
    if not os.path.lexists(path) or os.path.isdir(path):
        return None
    data = read_file(path)
    if data is None:
        raise ConfigError(f"{shown(path)} cannot be read; make it readable, or change `out`")
    try:
        return index.decode(shown(path), data)
    except ConfigError:
        if index.newer_format(data):
            raise
        if not index.is_damaged(data):
            raise ConfigError(
                f"{shown(path)} is not batchjit's, and would be replaced; choose another `out`,"
                " or move that file"
            ) from None
        return None


def replace_files(folder: str, files: Mapping[str, Callable[[], bytes]], stale: set[str]) -> None:
    """Write all files under other names, then rename them in order, then remove the stale ones."""
    staged: dict[str, str] = {}
    try:
        for name, content in files.items():
            if os.path.isdir(f"{folder}/{name}"):
                raise BuildError(f"{shown(folder)}/{name} is a folder; move it out of the way")
            staged[name] = f"{folder}/{_STAGED}{len(staged)}"
            # A killed build may have left one, and writing into that could follow a link.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(staged[name])
            with open(staged[name], "xb") as file:
                file.write(content())
        for name, path in staged.items():
            os.replace(path, f"{folder}/{name}")
        for name in stale:
            with contextlib.suppress(OSError):
                os.unlink(f"{folder}/{name}")
    except OSError as error:
        raise BuildError(f"cannot write to {shown(folder)}: {error.strerror}") from None
    finally:
        # Also what a killed build left.
        for name in os.listdir(folder) if os.path.isdir(folder) else ():
            if name.startswith(_STAGED):
                with contextlib.suppress(OSError):
                    os.unlink(f"{folder}/{name}")


def write_file(path: str, data: bytes) -> None:
    """Write a report or a depfile, wherever the user asked for it."""
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(data)
    except OSError as error:
        raise BuildError(f"cannot write {shown(path)}: {error.strerror}") from None
