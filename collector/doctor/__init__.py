"""`doctor`: why a process is not seen, and the fix."""
