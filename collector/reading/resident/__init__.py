"""Finds out what a process's resident memory consists of, from /proc and from its live blocks."""
