"""The daemon's settings, from flags, variables and files."""
