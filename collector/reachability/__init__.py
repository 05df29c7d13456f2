"""Tells which blocks of a process's heap are lost: those that no chain of pointers reaches."""
