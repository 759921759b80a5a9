"""Whether the scheduler would find a place for a node's pods. `scout` reads; the rest is pure."""
