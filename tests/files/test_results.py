"""Result files that are damaged or hostile are refused, without the memory that they claim."""

import io
import os
import random
import tracemalloc
import zipfile

import numpy as np
import pytest

from nacc.errors import NaccError
from nacc.files.results import decode_record, read_record, write_record
from tests.fuzz.fuzz_results import MEMBERS, archive, exercise, npy_bytes, seeds


def header(shape, descr="<f8"):
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), fields)
    return stream.getvalue()


def decode(content):
    return decode_record(io.BytesIO(content), "r.npz")


def test_a_record_survives_its_file_and_needs_no_pickle(tmp_path):
    record = decode(archive(MEMBERS, zipfile.ZIP_DEFLATED))
    write_record(tmp_path / "result", record)
    np.testing.assert_equal(vars(read_record(tmp_path / "result")), vars(record))
    with np.load(tmp_path / "result") as stored:
        assert (stored["format"], stored["fun"], stored["circuit"]) == (2, 0.25, "ab-cd")
        assert stored["var/x"].tolist() == [0.5, 1.0]


@pytest.mark.parametrize(
    ("member", "content", "complaint"),
    [
        ("points", header((10**9, 2)), "far larger than the file"),
        ("points", header((10**15, 0)), "far larger than the file"),
        ("x", header((10**7,), "|i1") + bytes(10**7), "far larger than the file"),
        ("circuit", header((), "<U100000000"), "far larger than the file"),
        ("x", header((-1,)), "shape"),
        ("x", b"\x93NUMPY\x02\x00" + b"\xff" * 10**7, "unexpected version"),
        ("x", header((2,)) + bytes(8), "EOF"),
        ("x", header((2,)) + bytes(24), "longer than its header"),
        ("x", header((2,), "|O"), "holds object"),
        ("x", npy_bytes([1j, 2j]), "holds complex"),
        ("x", npy_bytes([[0.5, 1.0]]), "shape"),
        ("weights", npy_bytes([0.5, 0.5]), "do not fit together"),
        ("delta", npy_bytes([1.0, 2.0]), "not one number"),
        ("circuit", header((), "<U1") + b"\xff" * 4, "decode"),
        ("settings", npy_bytes("[]"), "not a JSON object"),
        ("settings", npy_bytes("[" * 100_000), "while decoding a JSON array"),
        ("format", npy_bytes(3), "Upgrade nacc"),
        ("points", None, "lacks points"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_member_is_refused(member, content, complaint):
    members = MEMBERS | {f"{member}.npy": content}
    packed = archive({key: item for key, item in members.items() if item}, zipfile.ZIP_DEFLATED)
    tracemalloc.start()
    try:
        with pytest.raises(NaccError, match=complaint):
            decode(packed)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_many_members_share_one_allowance():
    zeros = npy_bytes(np.zeros(1 << 17))
    with pytest.raises(NaccError, match="far larger than the file"):
        decode(archive(MEMBERS | {f"var/{k}.npy": zeros for k in range(9)}, zipfile.ZIP_DEFLATED))


def test_a_method_that_unpacks_without_bound_is_refused():
    with pytest.raises(NaccError, match="compressed in a way"):
        decode(archive(MEMBERS, zipfile.ZIP_BZIP2))


def test_a_changed_bit_is_noticed():
    content = bytearray(archive(MEMBERS))
    content[content.index(np.float64(0.25).tobytes())] ^= 1
    with pytest.raises(NaccError, match="CRC"):
        decode(content)


def test_only_an_ordinary_file_is_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe", tmp_path / "missing.npz"):
        with pytest.raises(NaccError, match="cannot read"):
            read_record(path)


def test_a_seeded_slice_of_the_fuzzer():
    generator, outcomes = random.Random(0), set()
    for seed in seeds():
        assert exercise(seed)
        for _ in range(60):
            case, at = bytearray(seed), generator.randrange(1, len(seed))
            case[at : at + generator.choice([1, 1, 4])] = generator.randbytes(1)
            outcomes.add(exercise(bytes(case)))
    assert outcomes == {True, False}
