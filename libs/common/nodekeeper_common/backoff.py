"""Exponential backoff with jitter."""

import random


def backoff(failures: int, *, first: float, longest: float) -> float:
    """Seconds to wait after this many failures in a row. Jitter keeps replicas out of step."""
    delay = min(first * 2.0 ** min(failures - 1, 32), longest)
    return delay * random.uniform(0.8, 1)
