"""The runtime that all five controllers share. Internal: see docs/compatibility.md."""

__version__ = "0.1.0"

SERVICES = ("taint-preserver", "ds-taint-manager", "oos-operator", "node-refresh", "myapp-operator")
