"""The ways to say that a group must not be merged."""

# Starts the message of an error that the merged program raises on purpose.
DECLINE_PREFIX = "batchjit declines: "


class Declined(Exception):
    """Why these variants must not be merged, as a sentence without its subject.

    The source's other groups are given up too, unless an #if may keep the reason from them:
    see `_holds_for_every_group` in `compile.py`.
    """

    def __init__(self, reason: str, file: str = "", line: int = 0, *, locate_by: str = "") -> None:
        """Where the place is not known, `locate_by` is a pattern that finds it."""
        self.reason, self.file, self.line, self.locate_by = reason, file, line, locate_by


class DeclinedThisGroup(Declined):
    """For a reason that may well lie in this group's values alone, such as an error."""
