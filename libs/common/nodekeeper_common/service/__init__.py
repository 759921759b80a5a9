"""Turns the runtime's parts into a process: its command line, settings, probes and cleanup."""
