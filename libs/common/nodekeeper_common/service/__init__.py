"""What makes a process of the parts: its command, settings, probes and cleanup."""
