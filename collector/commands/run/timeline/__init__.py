"""`run --trace`: writes a timeline in Chrome's trace format, which Perfetto opens.

The engine appends raw events to a temporary file, the spool, so that the target never waits for
their formatting. This package reads the spool at its own pace and turns the events into JSON.
"""
