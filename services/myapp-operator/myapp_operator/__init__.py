"""Runs MyApp applications, behind admission webhooks."""
