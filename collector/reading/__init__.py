"""From segments to snapshots of their processes."""
