"""Turns code addresses into functions, files and lines, with the help of a worker process."""
