"""HTTP calls to servers that settings name, other than the API server."""
