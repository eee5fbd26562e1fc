"""Limit the number of BLAS threads in the commands that train networks."""

import os


def use_one_blas_thread() -> None:
    """Set OMP_NUM_THREADS to 1 unless it is set. Call this before numpy is imported.

    BLAS threads busy-wait for each other, which on a busy machine costs several times
    the work itself.
    """
    os.environ.setdefault("OMP_NUM_THREADS", "1")
