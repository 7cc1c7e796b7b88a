"""The ways to say that a group must not be merged."""


class Declined(Exception):
    """Why these variants must not be merged, as a sentence without its subject."""

    def __init__(self, reason: str, file: str = "", line: int = 0, *, sign: str = "") -> None:
        """Where the place is not known, `sign` is a pattern to find it by."""
        self.reason, self.file, self.line, self.sign = reason, file, line, sign


class DeclinedGroup(Declined):
    """For a reason that may well lie in this group's values alone, such as an error."""
