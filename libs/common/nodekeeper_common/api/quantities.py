"""Amounts such as `250m` and `1Gi`."""

import re
from math import ceil

from kubernetes.utils.quantity import parse_quantity

Quantity = str | int | float

# The library also takes `-1`, `1K`, `1_000` and `NaN`, which no container may ask for.
_AMOUNT = re.compile(
    r"\+?([0-9]{1,30}(\.[0-9]{0,30})?|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2}|[KMGTPE]i|[numkMGTPE])?"
)


def thousandths(quantity: Quantity) -> int | None:
    """A quantity in thousandths, rounded up as the API server does, or None if it is invalid."""
    if not _AMOUNT.fullmatch(text := str(quantity)):
        return None
    worth = parse_quantity(text)
    return ceil(worth * 1000) if worth < 2**63 else None
