"""The reconciler of NodeMaintenances. `steps.py` has the table that it follows."""
