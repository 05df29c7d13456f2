"""`resume`: pause.py serves both commands, and tells them apart by the command's name."""

from collector.commands.pause import main

__all__ = ["main"]
