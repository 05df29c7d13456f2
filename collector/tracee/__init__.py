"""Stops another process with ptrace, reads its memory and makes system calls in it."""
