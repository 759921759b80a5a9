"""What the person on call has of every node controller: the pause, the history and messages."""
