"""Reading and hashing files, in the same way in the parent and in the workers."""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

# In place of a digest, the state of a file that may be there but cannot be read.
UNREADABLE = "unreadable"
# The errors which show that no file has a name.
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)

# Here, because the parent keeps what is built from it.
TRACER_SOURCE = os.path.join(os.path.dirname(__file__), "nvcc", "tracer.cpp")


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def read_file(path: str) -> bytes | None:
    """A regular file's bytes, or None if there is none that can be read."""
    try:
        return read_input(path)
    except OSError:
        return None


def read_input(path: str) -> bytes | None:
    """A regular file's bytes, or None if there surely is none. Raises OSError in any doubt."""
    try:
        # Without O_NONBLOCK, opening a named pipe would hang.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except ValueError:
        return None
    except OSError as error:
        if error.errno in ABSENT or not stat.S_ISREG(os.stat(path).st_mode):
            return None
        raise
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            return None
        data = os.read(descriptor, status.st_size + 1)
        while len(data) != status.st_size and (more := os.read(descriptor, 1 << 24)):
            data += more
        return data
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def open_private(path: str) -> Iterator[BinaryIO | None]:
    """The open file, if it is a regular one that this user owns and no other can write."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        yield None
        return
    try:
        status = os.fstat(descriptor)
        shared = status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if shared or not stat.S_ISREG(status.st_mode):
            yield None
        else:
            with open(descriptor, "rb", closefd=False) as file:
                yield file
    finally:
        os.close(descriptor)


def clean_text(data: bytes) -> bytes:
    """Source text as it is compiled and hashed: no byte-order mark, and LF line ends."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    return data.replace(b"\r\n", b"\n") if b"\r" in data else data


def job_folder(worker: int) -> str:
    """Where a worker's compilers keep their files. The server removes it when the worker ends."""
    return f"{os.environ['TMPDIR']}/job-{worker}"


def plain_environment() -> dict[str, str]:
    """For nvcc and its host compiler: enough to run, and nothing that changes what they make."""
    kept = ("PATH", "LD_LIBRARY_PATH", "HOME", "TMPDIR")
    return {name: os.environ[name] for name in kept if name in os.environ} | {"LC_ALL": "C"}
