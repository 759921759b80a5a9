"""NodeRefresh and NodeMaintenance, and what is stored on a Node."""
