"""Gives a re-created node its custom taints back."""
