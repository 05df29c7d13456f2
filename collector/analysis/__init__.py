"""What follows from a snapshot, for any view."""
