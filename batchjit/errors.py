"""The errors that batchjit raises, and help in wording them."""

from collections.abc import Iterable


class BatchjitError(Exception):
    """The base of every error that a build raises."""


class ConfigError(BatchjitError):
    """A bad manifest, option or toolchain. Nothing was compiled."""


class BuildError(BatchjitError):
    """A compile, a link or a check failed. The output folder is as it was."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or else all of them."""
    import difflib

    by_folded = {each.casefold(): each for each in known}
    if close := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"did you mean `{by_folded[close[0]]}`?"
    names = list(by_folded.values())
    listed = ", ".join(names[:24]) + (", ..." if names[24:] else "")
    return f"expected one of: {listed}" if names else "there are none to choose from"
