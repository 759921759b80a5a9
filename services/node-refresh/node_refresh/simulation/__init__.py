"""A simulation of the scheduler, which says whether a node's pods would have room elsewhere."""
