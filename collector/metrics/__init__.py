"""From snapshots to time series."""
