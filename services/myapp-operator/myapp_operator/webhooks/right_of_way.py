"""Has the controller stand back while a crowd connects to the webhooks.

The two share one loop, and only the API server's calls have a deadline.
"""

import asyncio

_CROWD = 5
_LULL_SECONDS = 0.2
# So that a caller who never stops connecting slows the controller, and can't stop it.
_MOST_LULLS = 5


class RightOfWay:
    def __init__(self) -> None:
        self._arrivals = self._settled = 0

    def arrive(self) -> None:
        self._arrivals += 1

    async def give_way(self) -> None:
        if self._arrivals - self._settled < _CROWD:
            return
        for _ in range(_MOST_LULLS):
            if (arrivals := self._arrivals) == self._settled:
                return
            await asyncio.sleep(_LULL_SECONDS)
            self._settled = max(self._settled, arrivals)
