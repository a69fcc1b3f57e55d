"""Times a robust fit on a local Dask cluster, and models it on a hundred workers.

python -m benchmarks.cluster [--rows N]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow
from distributed import Client, LocalCluster
from pyarrow import parquet

import nacc
from benchmarks.timing import timed

COLUMNS, MODELLED_WORKERS = 16, 100
FIT = f"""
def standardize(A) = (A - mean(A, axis=0)) / std(A, axis=0)
data X = standardize(load("rows.parquet", drop="y"))
data y = standardize(load("rows.parquet", column="y"))
input w[{COLUMNS}]
output mean(abs(X @ w - y))
"""
POINT = np.linspace(-0.1, 0.1, COLUMNS)


def write_rows(folder, rows):
    """A folder of parts, each of a million rows or fewer."""
    random = np.random.default_rng(0)
    names, weights = [*map(str, range(COLUMNS)), "y"], random.normal(size=COLUMNS)
    (folder / "rows.parquet").mkdir(parents=True)
    (folder / "fit.nac").write_text(FIT)
    for start in range(0, rows, 10**6):
        features = random.normal(size=(COLUMNS, min(10**6, rows - start)))
        target = weights @ features + random.laplace(size=features.shape[1])
        table = pyarrow.table([*features, target], names=names)
        parquet.write_table(table, folder / "rows.parquet" / f"part.{start}.parquet")
    return folder / "fit.nac"


def local_cluster(workers):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    return LocalCluster(n_workers=workers, threads_per_worker=1, silence_logs=50, **options)


def per_call(function, repeats=30):
    function(POINT)
    return statistics.median(timed(lambda: function(POINT))[0] for _ in range(repeats))


def ready_kernel(source, client):
    kernel = nacc.load(source, scheduler=client).compile()
    kernel.value(POINT)
    return kernel


def solve_command(source, *options):
    """Its result, with the whole process's seconds and peak megabytes."""
    command = [sys.executable, "-m", "nacc", "solve", source, "--json", *options]
    began, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        result = json.load(process.stdout)
    return result | {"process": time.perf_counter() - began, "peak": peak / 1e6}


def plain_dask_call(client, rows):
    """The same value and gradient in NumPy, as one task for the rows in each worker's memory."""

    def make(count):
        return np.random.default_rng(0).normal(size=(count, COLUMNS)), np.ones(count)

    def value_and_grad(block, point):
        residual = block[0] @ point - block[1]
        return np.append(np.abs(residual).sum(), np.sign(residual) @ block[0]) / rows

    workers = client.nthreads()
    blocks = [client.submit(make, rows // len(workers), workers=[w], pure=False) for w in workers]
    return lambda point: sum(
        client.gather(client.map(value_and_grad, blocks, point=point, pure=False))
    )


def round_trips(source):
    """Seconds that a call takes on little data: a fixed part, and a part for each worker."""
    counts, times = (1, 2, 4, 8), {False: [], True: []}
    for count in counts:
        with local_cluster(count) as cluster:
            for direct, found in times.items():
                with Client(cluster, direct_to_workers=direct) as client:
                    kernel = ready_kernel(source, client)
                    found.append(per_call(kernel.value_and_grad, 200))
    for direct, found in times.items():
        listed = ", ".join(f"{1e3 * t:.2f} ms on {n}" for n, t in zip(counts, found, strict=True))
        print(f"a call on little data, {'direct' if direct else 'by the scheduler'}: {listed}")
    return {direct: np.polyfit(counts, found, 1) for direct, found in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=8_000_000)
    rows = parser.parse_args().rows
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as directory:
        source = write_rows(Path(directory) / "large", rows)
        small = write_rows(Path(directory) / "small", 40_000)
        solve_command(small)
        alone = solve_command(source)
        one_thread = per_call(nacc.load(source).compile(threads=1).value_and_grad)
        two_threads = per_call(nacc.load(source).compile(threads=2).value_and_grad)
        with local_cluster(2) as cluster, Client(cluster) as client:
            solve_command(small, "--scheduler", cluster.scheduler_address)
            spread = solve_command(source, "--scheduler", cluster.scheduler_address)
            loading, kernel = timed(lambda: ready_kernel(source, client))
            call = per_call(kernel.value_and_grad)
            held = max(client.run(lambda: psutil.Process().memory_info().rss).values()) / 1e6
            del kernel
            peer = per_call(plain_dask_call(client, rows))
        trips = round_trips(small)

    assert all(alone[key] == spread[key] for key in ("x", "fun", "lower_bound", "nfev"))
    print(f"\n{rows:,} rows of {COLUMNS} columns, {alone['status']} in {alone['nfev']} calls")
    print(f"f = {alone['fun']}, with a gap of {alone['gap']}")
    for name, result in (("one process", alone), ("two workers", spread)):
        print(
            f"{name}: {result['process']:.1f} s, of which checking {result['checking_seconds']:.1f}"
            f" s; the command's peak is {result['peak']:,.0f} MB"
        )
    print(f"reading, statistics and a first call: {loading:.1f} s; a worker holds {held:,.0f} MB")
    print(f"a call: {1e3 * one_thread:.1f} ms on one thread, {1e3 * two_threads:.1f} ms on two,")
    print(f"  {1e3 * call:.1f} ms on two workers, {1e3 * peer:.1f} ms by Dask tasks and NumPy")

    # All that a solve does besides its calls is work on rows, which the workers share.
    setup = 2 * (spread["process"] - spread["nfev"] * call) / rows
    print(f"\nA model of {MODELLED_WORKERS} workers with one core each, at as many calls:")
    print(f"a row costs {1e9 * one_thread / rows:.1f} ns a call, and {1e6 * setup:.2f} us once")
    for direct, (each, fixed) in trips.items():
        trip = fixed + MODELLED_WORKERS * each
        print(f"{'direct' if direct else 'by the scheduler'}: a round trip of {1e3 * trip:.0f} ms")
        for many in (10**8, 10**9, 10**10):
            compute = many * one_thread / rows
            ours = spread["nfev"] * (compute / MODELLED_WORKERS + trip)
            total = ours + setup * many / MODELLED_WORKERS
            gain = (spread["nfev"] * compute + setup * many) / total
            print(f"  {many:.0e} rows: a solve takes {total:,.0f} s, {gain:.0f} times one core")


if __name__ == "__main__":
    main()
