"""What node-refresh reads: pods, workloads, budgets, volumes, Jobs and monitoring."""
