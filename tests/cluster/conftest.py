import dask
import numpy as np
import pyarrow
import pytest
from distributed import Client, LocalCluster
from pyarrow import parquet

ROWS = 300_007
ON_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}


@pytest.fixture(scope="package")
def cluster():
    """A real scheduler on loopback, and three worker processes that restart when they die."""
    # By default Dask gives up on a worker that is killed twice in a short time.
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(n_workers=3, threads_per_worker=1, **ON_LOOPBACK) as started,
    ):
        yield started


@pytest.fixture(scope="package")
def client(cluster):
    with Client(cluster, set_as_default=False) as connected:
        yield connected


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    """One table as rows.parquet, as the folder parts.parquet and, target last, as rows.npy."""
    path, random = tmp_path_factory.mktemp("rows"), np.random.default_rng(0)
    features = random.normal(size=(ROWS, 7)) * np.arange(1, 8) + 3
    matrix = np.column_stack(
        [features, features @ random.normal(size=7) + random.laplace(size=ROWS)]
    )
    table = pyarrow.table(dict(zip("abcdefgy", matrix.T, strict=True)))
    parquet.write_table(table, path / "rows.parquet", row_group_size=70_001)
    (path / "parts.parquet").mkdir()
    for number, start in enumerate(range(0, ROWS, 25_000)):
        parquet.write_table(
            table[start : start + 25_000], path / f"parts.parquet/part.{number}.parquet"
        )
    np.save(path / "rows.npy", matrix)
    return path
