"""Holds a new node until its DaemonSets are ready."""
