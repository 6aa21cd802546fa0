"""Detection over many files or frames: reading ahead, clusters, output that streams, and resuming."""
