import numpy as np  # noqa: F401  (It loads the BLAS.)
from threadpoolctl import threadpool_info, threadpool_limits

from nacc.rigorous.blas import _thread_pools, one_blas_thread


def test_the_pin_lasts_until_the_last_of_overlapping_users_leaves():
    pinned = {each["filepath"] for each in _thread_pools().select(user_api="blas").info()}

    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["filepath"] in pinned}

    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        during = threads()
        second.__exit__(None, None, None)
        assert (during, threads()) == ({1}, {2})
