"""The objects that this service reads and stores."""
