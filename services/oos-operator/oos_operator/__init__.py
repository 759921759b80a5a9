"""Marks dead nodes out of service, so that stateful pods fail over."""
