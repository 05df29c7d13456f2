"""The one error that this package raises."""


class TraceError(Exception):
    """A process could not be stopped or read. The message gives the cause, and any fix."""
