"""frames.py imports this."""

import __main__

__main__.leak(100_013)
