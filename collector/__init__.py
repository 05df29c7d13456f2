"""itt-collector: a live heap and instrumentation monitor.

The product's interface is the `itt-collector` command. No name in this package is public.
"""

__all__: list[str] = []
