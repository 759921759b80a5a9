"""Talks to the API server, and describes its objects."""
