"""Drains and renews nodes on a schedule."""
