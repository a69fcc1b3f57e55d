"""Fuzzes the reader of result files, which must return a sound record or raise NaccError.

pip install atheris
python tests/fuzz/fuzz_results.py CORPUS_FOLDER -max_total_time=1200 -timeout=2 -rss_limit_mb=500
"""

import io
import sys
import zipfile
from pathlib import Path

import numpy as np


def npy_bytes(value):
    np.save(stream := io.BytesIO(), value)
    return stream.getvalue()


MEMBERS = {
    f"{key}.npy": npy_bytes(value)
    for key, value in {
        "format": 1,
        "x": [0.5, 1.0],
        "fun": 0.25,
        "delta": 1e-4,
        "epsilon": 1e-4,
        "points": [[0.5, 1.0]],
        "weights": [1.0],
        "penalty_weights": [2.0],
        "circuit": "ab-cd",
        "var/x": [0.5, 1.0],
        "settings": '{"set": {"n": "2"}, "data": {"X": "a.csv"}}',
    }.items()
}


def archive(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return stream.getvalue()


def seeds():
    """The first byte picks the member to replace, or the whole file.

    Checksums would stop nearly every change to a whole file before it reached a member's parser.
    """
    whole = [archive(MEMBERS, method) for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)]
    parts = [bytes([number]) + content for number, content in enumerate(MEMBERS.values())]
    return [*parts, *(b"\xff" + content for content in whole)]


def exercise(case):
    """Whether the file was accepted."""
    from nacc.api.settings import as_flags
    from nacc.errors import NaccError
    from nacc.files.results import decode_record

    content = case[1:]
    if case and case[0] < len(MEMBERS):
        content = archive(MEMBERS | {list(MEMBERS)[case[0]]: content})
    try:
        record = decode_record(io.BytesIO(content), "fuzzed.npz")
    except NaccError:
        return False
    assert record.points.shape == (record.weights.size, record.x.size)
    assert record.x.dtype == record.points.dtype == record.weights.dtype == np.float64
    assert isinstance(record.fun, float)
    assert isinstance(as_flags(record.settings), str)
    return True


def main():
    import atheris

    with atheris.instrument_imports(include=["nacc"]):
        import nacc.files.results  # noqa: F401
    parsers = [
        vars(zipfile.ZipFile),
        vars(zipfile.ZipExtFile),
        np.lib.format.read_array.__globals__,
    ]
    for function in (each for names in parsers for each in names.values()):
        if hasattr(function, "__code__"):
            atheris.instrument_func(function)
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    atheris.Setup(sys.argv, exercise)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
