"""The views that are plain text for a terminal."""
