"""Powers machines off."""
