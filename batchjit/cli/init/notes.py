"""What `init` could not carry over or had to guess, gathered so that each kind takes one line."""

from collections.abc import Callable


class Notes:
    def __init__(self) -> None:
        self._items: dict[str, dict[str, None]] = {}

    def add(self, kind: str, *items: str) -> None:
        for item in items:
            self._items.setdefault(kind, {})[item] = None

    def tell(self, say: Callable[[str], None]) -> None:
        for kind, items in self._items.items():
            between = "; " if any(" " in each for each in items) else " "
            say(f"{kind}: {between.join(items)}")
