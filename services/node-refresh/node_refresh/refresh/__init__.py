"""The reconciler of NodeRefreshes. It runs cycles, and creates a NodeMaintenance per node."""
