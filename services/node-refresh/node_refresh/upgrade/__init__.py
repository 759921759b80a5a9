"""Converts what releases 041c565 and 37e7d44 stored. No other package knows their formats.

`formats` reads the old data, `records` turns it into NodeMaintenances, and `conversion` writes.
"""

from node_refresh.upgrade.conversion import run

__all__ = ["run"]
