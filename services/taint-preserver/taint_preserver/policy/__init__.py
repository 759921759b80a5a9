"""What to do, and why. No I/O and no clock."""
