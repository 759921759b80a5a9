"""The `nodekeeper` command."""
