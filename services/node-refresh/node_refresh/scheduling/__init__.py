"""Takes each NodeRefresh through its cycles, and chooses the next node."""
