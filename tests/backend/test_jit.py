"""How nacc's own loops are compiled and cached, and what the user is told meanwhile."""

import importlib.util
import logging
import sys
import threading
from typing import NamedTuple

import numba
import numpy as np
import pytest

from nacc.backend import jit, notice
from nacc.backend.references import by_reference

CALLEE = "from nacc.backend.jit import inner\n@inner\ndef scale(x):\n    return {} * x\n"
CALLER = (
    "from nacc.backend.jit import entry\nfrom nacc.scaling import scale\n"
    "@entry\ndef scaled(x):\n    return scale(x)\n"
)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports anew a loop whose callee, in another file, multiplies by a factor."""
    monkeypatch.setenv("NACC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(factor):
        for name, text in (("nacc.scaling", CALLEE.format(factor)), ("caller", CALLER)):
            (path := tmp_path / f"{name}.py").write_text(text)
            spec = importlib.util.spec_from_file_location(name, path)
            monkeypatch.setitem(sys.modules, name, module := importlib.util.module_from_spec(spec))
            spec.loader.exec_module(module)
        return module.scaled

    return load


def test_loops_are_kept_in_the_cache_folder_and_not_beside_their_source(load, tmp_path):
    assert load(2)(3) == 6
    again = load(2)
    assert (again(4), len(again.stats.cache_hits)) == (8, 1)
    assert {path.name for path in tmp_path.iterdir()} == {"cache", "caller.py", "nacc.scaling.py"}


def test_a_change_to_a_callee_in_another_file_is_seen(load):
    assert (load(2)(3), load(5)(3)) == (6, 15)


def test_a_damaged_cache_costs_only_time(load, tmp_path):
    load(2)(3)
    (path,) = (tmp_path / "cache" / "loops").iterdir()
    path.write_bytes(path.read_bytes()[:400])
    assert load(2)(3) == 6


@by_reference
class Scaled(NamedTuple):
    factor: float
    vector: np.ndarray


@by_reference
class Pair(NamedTuple):
    source: Scaled
    target: np.ndarray


@jit.inner
def _element(scaled, i):
    return scaled.factor * scaled.vector[i]


@jit.outlined
def _add(pair):
    for i in range(pair.target.size):
        pair.target[i] += _element(pair.source, i)


@pytest.mark.parametrize("compile_", [jit.entry, numba.njit])
def test_nested_tuples_pass_by_reference(compile_):
    @compile_
    def add_twice(pair):
        _add(pair)
        _add(pair)

    target = np.ones(3)
    holders = sys.getrefcount(target)
    for factor in (2.0, 3.0):
        add_twice(Pair(Scaled(factor, np.arange(3.0)), target))
    assert (target.tolist(), sys.getrefcount(target)) == ([1, 11, 21], holders)


@pytest.mark.parametrize(("is_terminal", "level"), [(True, logging.WARNING), (False, logging.INFO)])
def test_a_long_compile_is_announced_while_it_runs(caplog, monkeypatch, is_terminal, level):
    caplog.set_level(logging.INFO, "nacc")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(notice, "PATIENCE_SECONDS", 3600)
    with notice.compiling("something brief"):
        pass
    monkeypatch.setattr(notice, "PATIENCE_SECONDS", 0)
    before = set(threading.enumerate())
    with notice.compiling("the circuit"):
        for timer in set(threading.enumerate()) - before:
            timer.join()
        assert caplog.record_tuples == [("nacc", level, "nacc is compiling the circuit")]


def plain_statements(matrix, vector, count):
    row = matrix[count - 4]
    row[-1] = max(vector[0], vector[1]) + min(vector[1], vector[0]) * vector[-count]
    vector[2] = count * 2 - max(count, 0) + min(1, row.size)
    vector[3] = max(vector[4], 1.0) if vector[4] == vector[4] else max(1.0, vector[4])
    return row[0] - matrix[0][1] >= vector.size


def test_the_quick_lowering_means_what_python_does():
    ours, theirs = ((np.arange(6.0).reshape(2, 3), np.array([1, 5, 2, 0, np.nan])) for _ in "ab")
    assert jit.long_entry(plain_statements)(*ours, 3) == plain_statements(*theirs, 3)
    np.testing.assert_equal(ours, theirs)
