"""Where a command gets its report: a capture, a state directory or a daemon."""
