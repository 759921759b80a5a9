"""Gathers, asks the policy, and writes."""
