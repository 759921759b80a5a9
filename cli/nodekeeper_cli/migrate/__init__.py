"""`nodekeeper migrate`: chart values that do what another tool does now."""
