"""Show Dask the jobs that are waiting, so that an adaptive cluster grows to fit them.

A job is submitted only once a node has a core for it, so Dask would never see a backlog. Each
waiting job therefore has a placeholder: a task that no worker can run, which Dask still counts.
"""

from typing import Any

# By Dask's defaults, ten tasks ask for one core.
_MAX_PLACEHOLDERS = 2000


class Demand:
    def __init__(self, client: Any, build: str) -> None:
        self._client, self._build = client, build
        self._placeholders: list[Any] = []
        self._made = 0

    def show(self, waiting: int) -> None:
        wanted = min(waiting, _MAX_PLACEHOLDERS)
        # Dask cancels them if the connection breaks.
        alive = [each for each in self._placeholders if not each.done()]
        for each in alive[wanted:]:
            each.release()
        self._placeholders = alive[:wanted]
        if numbers := range(self._made, self._made + wanted - len(self._placeholders)):
            self._made = numbers.stop
            self._placeholders += self._client.map(
                int,
                numbers,
                key=[f"batchjit-waiting-{self._build}{number:08x}" for number in numbers],
                resources={"batchjit-placeholder": 1},
            )
