"""Decides what to do and why, without I/O and without reading the clock."""
