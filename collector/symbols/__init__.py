"""Names for code addresses: client.py asks, and worker.py answers from another process."""
