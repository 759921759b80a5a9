"""Reads the caches, asks the policy for a verdict, and writes the result."""
