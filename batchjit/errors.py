"""The errors that batchjit raises, and help in wording them."""

import contextlib
import difflib
import os
import sys
from collections.abc import Iterable, Iterator


class BatchjitError(Exception):
    """The base of every error that a build raises."""

    def __str__(self) -> str:
        return printable(super().__str__())


class ConfigError(BatchjitError):
    """A bad manifest, option or toolchain, or a file of the user's in the way of an output."""


class BuildError(BatchjitError):
    """A compile, a link or a check failed. The output folder is as it was."""


class NoneLeft(BuildError):
    """None of the variants asked for on demand was built, and all of them are optional."""

    # The loaders in wheels look for this, so as to import nothing of batchjit's.
    none_left = True


def printable(text: str) -> str:
    """Spell out each byte of a file name that is not UTF-8, so that the text can be written."""
    try:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace").decode()


def explained(error: BaseException) -> BaseException:
    """Turn a fault of the system around us into an error that gives its cause. Leave any other."""
    if isinstance(error, BaseExceptionGroup):
        causes = [explained(each) for each in error.exceptions]
        return causes[0] if all(isinstance(each, BatchjitError) for each in causes) else error
    if isinstance(error, UnicodeEncodeError):
        utf8 = sys.getfilesystemencoding() == "utf-8"
        fix = "rename it" if utf8 else "rename it, or set PYTHONUTF8=1"
        return ConfigError(f"the name {error.object} is not valid UTF-8; {fix}")
    if isinstance(error, FileNotFoundError) and not error.filename and not _in_a_folder():
        return ConfigError("the current folder has been removed; change to one that exists")
    if isinstance(error, OSError):
        return BuildError(f"{error.filename or 'the system'}: {error.strerror or error}")
    # Python reports a lack of memory in other ways too, when it loads a library or makes a lock.
    starved = any(words in str(error) for words in ("failed to map segment", "can't allocate"))
    if isinstance(error, MemoryError) or (
        starved and isinstance(error, ImportError | RuntimeError)
    ):
        return BuildError("out of memory; free some, or raise `ulimit -v`")
    if isinstance(error, RuntimeError) and "can't start new thread" in str(error):
        return BuildError("cannot start a thread; raise `ulimit -v` or `ulimit -u`")
    return error


@contextlib.contextmanager
def explaining() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explained(error) from None


def _in_a_folder() -> bool:
    try:
        return bool(os.getcwd())
    except FileNotFoundError:
        return False


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or else all of them."""
    by_folded = {each.casefold(): each for each in known}
    if close := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"did you mean `{by_folded[close[0]]}`?"
    names = list(by_folded.values())
    listed = ", ".join(names[:24]) + (", ..." if names[24:] else "")
    return f"expected one of: {listed}" if names else "there are none to choose from"
