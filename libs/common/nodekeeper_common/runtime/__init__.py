"""The parts of a controller: caches, queues, the election and Events."""
