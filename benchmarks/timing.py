"""Timing for all the benchmarks. Noise only ever adds time, so these keep the least."""

import time
import timeit


def timed(function):
    """The seconds that one call takes, and its answer."""
    began = time.perf_counter()
    answer = function()
    return time.perf_counter() - began, answer


def least_time(function, repeats=3):
    """The seconds of the best of some calls, and the answer of an untimed first one."""
    answer = function()
    return min(timed(function)[0] for _ in range(repeats)), answer


def seconds_per_call(function, *arguments, budget=0.25):
    """The best mean over batches of calls, in about `budget` seconds. Warm the function up first.

    The loop calls the function directly, so that a wrapper adds nothing to a very short call.
    """
    names = {f"argument{at}": argument for at, argument in enumerate(arguments)}
    timer = timeit.Timer(f"function({', '.join(names)})", globals={"function": function, **names})
    calls, best, end = 1, float("inf"), time.perf_counter() + budget
    while True:
        seconds = timer.timeit(calls)
        best = min(best, seconds / calls)
        if time.perf_counter() >= end:
            return best
        if seconds < budget / 20:
            calls *= 2
