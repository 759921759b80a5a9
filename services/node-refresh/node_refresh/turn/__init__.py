"""Takes a node from its cordon to its release, whoever asked for it."""
