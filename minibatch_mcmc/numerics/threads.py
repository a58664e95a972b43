"""How the core's NumPy code uses threads and treats overflow."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.linalg  # noqa: F401  loads SciPy's own BLAS, so that the controller finds it
from threadpoolctl import ThreadpoolController

_MOST_THREADS = 8  # more would only queue for the interpreter's lock
_MOST_PENDING = 256  # so that an interrupt need not wait for a whole pass
_controller = functools.cache(ThreadpoolController)
_limiting = threading.Lock()


@contextlib.contextmanager
def numerics() -> Iterator[None]:
    """Overflow is only a rejected move. BLAS threads slow small products, tenfold under load.

    The limit is the whole process's, so one thread at a time sets it. A second would take the
    first's limit for the user's, and put that back.
    """
    with np.errstate(all="ignore"), contextlib.ExitStack() as stack:
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield


def in_parallel[Result](work: Callable[[int], Result], items: Sequence[int]) -> Iterator[Result]:
    """In order, so that sums do not depend on the number of threads."""
    quiet = np.errstate(all="ignore")(work)
    if len(items) <= 2:
        yield from map(quiet, items)
    else:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            for first in range(0, len(items), _MOST_PENDING):
                yield from pool.map(quiet, items[first : first + _MOST_PENDING])
