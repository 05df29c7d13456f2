"""itt-collector: a live heap and instrumentation monitor.

The product's interface is the `itt-collector` command. Of this package, only
`collector.memprof` is public.
"""

__all__: list[str] = []
