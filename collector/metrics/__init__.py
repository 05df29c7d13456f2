"""Turns snapshots of processes into the Prometheus metrics that /metrics serves."""
