"""Reads the cluster, asks the policy for a verdict, and carries it out."""
