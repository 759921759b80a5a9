"""Takes each NodeMaintenance to its turn, which is the same as a NodeRefresh's, and reports it."""
