"""The parts of the daemon that server.py puts together: its processes, limits and saved state."""
