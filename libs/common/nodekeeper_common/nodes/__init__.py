"""What all node controllers know about a Node, and how one is written."""
