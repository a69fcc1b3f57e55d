"""Truth values index as masks, and data frames are matched by name, however they arrive."""

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

import nacc

MASK = np.array([True, False, True])


@pytest.mark.parametrize(
    "statement",
    [
        'data m = load("m.npy")',
        'data m = load("m.csv", column="m")',
        'const m = load("m.csv", column="m")',
        'data m = load("m.parquet", column="m")',
        "const m = [True, False, True]",
    ],
)
def test_truth_values_in_a_file_are_a_mask(statement, tmp_path):
    np.save(tmp_path / "m.npy", MASK)
    (tmp_path / "m.csv").write_text("m,k\nTRUE,1\nfalse,2\nTrue,3\n")
    parquet.write_table(pyarrow.table({"m": MASK}), tmp_path / "m.parquet")
    (tmp_path / "f.nac").write_text(f"{statement}\ninput x[3]\noutput sum(x[m])")
    assert nacc.load(tmp_path / "f.nac").compile().value([1, 10, 100]) == 101


def test_a_mask_stays_one_when_it_is_replaced():
    circuit = nacc.Circuit(nacc.sum(nacc.input("x", 3)[nacc.data("m", MASK)]))
    for mask, total in ((MASK, 101), ([False, True, True], 110), (~MASK, 10)):
        assert circuit.with_data(m=mask).compile().value([1, 10, 100]) == total


def test_a_data_frame_is_matched_by_name(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,y\n1,2,0\n3,4,0\n")
    path = tmp_path / "f.nac"
    path.write_text(
        'data X = load("t.csv", drop="y")\ninput w[2] = [1, 10]\np = X @ w\noutput sum(p)'
    )
    frame = pyarrow.table({"B": [2.0, 2.0], "other": ["x", "y"], "a": [1.0, 1.0]})
    circuit = nacc.load(path)
    assert circuit.value("p", new={"X": frame}).tolist() == [21, 21]
    assert circuit.with_data(X=frame).value("p").tolist() == [21, 21]
    assert nacc.load(path, data={"X": frame}).value("p").tolist() == [21, 21]
    with pytest.raises(nacc.NaccError, match="no column named a"):
        circuit.with_data(X=frame.drop_columns("a"))
