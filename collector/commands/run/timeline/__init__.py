"""`run --trace`: from the engine's spool to a timeline in Chrome's trace format."""
