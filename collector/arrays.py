"""NumPy, loaded when it is first used.

Importing NumPy takes about 0.1 s and 15 MB. A command that shows no site, and a daemon that only
drains and answers scrapes, never need it. So modules take `np` from here.
"""

import os
from typing import TYPE_CHECKING, Any, TypeAlias

__all__ = ["Array", "np"]


class _NumPyOnDemand:
    def __getattr__(self, name: str) -> Any:
        # NumPy's OpenBLAS would start a thread and map a large buffer for each core, although we
        # do no linear algebra. The variable is taken back so that no target inherits it.
        is_ours = "OPENBLAS_NUM_THREADS" not in os.environ
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        try:
            import numpy
        finally:
            if is_ours:
                os.environ.pop("OPENBLAS_NUM_THREADS", None)
        vars(self).update(vars(numpy))
        return getattr(numpy, name)


if TYPE_CHECKING:
    import numpy as np

    Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
else:
    np, Array = _NumPyOnDemand(), Any
