"""Has the controller stand back while connections to the webhooks are being made.

The two share one loop, and only the API server's calls have a deadline.
"""

import asyncio

_LULL_SECONDS = 0.05
# So that a caller who never stops connecting slows the controller, and can't stop it.
_MOST_LULLS = 20


class RightOfWay:
    def __init__(self) -> None:
        self._arrivals = self._settled = 0

    def arrive(self) -> None:
        self._arrivals += 1

    async def give_way(self) -> None:
        for _ in range(_MOST_LULLS):
            if (arrivals := self._arrivals) == self._settled:
                return
            await asyncio.sleep(_LULL_SECONDS)
            self._settled = max(self._settled, arrivals)
