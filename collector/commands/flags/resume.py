"""The flags of `resume`."""

from collector.commands.flags.pause import add

__all__ = ["add"]
