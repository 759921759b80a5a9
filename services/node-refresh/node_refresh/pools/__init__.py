"""Where each node of a pool stands: done, due, in progress, failed or skipped."""
