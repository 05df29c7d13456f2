"""The ways to show a snapshot: a module a view."""
