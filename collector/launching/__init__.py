"""Starts a command under a private daemon, for `run` and `check`."""
