"""What the daemon does around its targets: their comings and goings, limits, state and control."""
