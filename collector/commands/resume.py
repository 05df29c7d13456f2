"""`resume` is `pause` with the other action."""

from collector.commands.pause import main

__all__ = ["main"]
