"""No call from Python, Numba, a thread or a forked child can corrupt a kernel or its memory."""

import ctypes
import gc
import mmap
import multiprocessing
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import nacc
from nacc.backend.kernel import compile_program
from nacc.backend.llvm import native
from nacc.backend.loops.statements import Base
from nacc.backend.planning import stored
from nacc.backend.planning.plan import plan_loops
from nacc.backend.runtime.executable import new_area, runtime
from nacc.errors import NaccError
from nacc.files import cache
from tests.backend.circuits import CIRCUITS, build


def fenced(size, *, at_end):
    """An array that touches a page which may be neither read nor written."""
    pages = -(-size * 8 // mmap.PAGESIZE) + 2
    memory = np.frombuffer(mmap.mmap(-1, pages * mmap.PAGESIZE)).reshape(pages, -1)
    for page in memory[0], memory[-1]:
        address, length = ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE)
        if sys.platform == "win32":
            no_access, before = 1, ctypes.byref(ctypes.c_uint32())
            assert ctypes.windll.kernel32.VirtualProtect(address, length, no_access, before)
        else:
            assert not ctypes.CDLL(None).mprotect(address, length, 0)
    usable = memory[1:-1].ravel()
    return usable[-size:] if at_end else usable[:size]


@pytest.mark.parametrize("name", CIRCUITS)
def test_stays_inside_the_point_and_the_gradient(name):
    program, point = build(name)
    for smoothing, at_end in ((0.0, False), (0.0, True), (0.05, True)):
        kernel = compile_program(program, smoothing)
        x, out = (fenced(point.size, at_end=at_end) for _ in range(2))
        x[:] = point
        with kernel.oracle() as oracle:
            runtime().oracle(oracle.context, x.ctypes.data, out.ctypes.data)
        np.testing.assert_array_equal(out, kernel.value_and_grad(point)[1])


@pytest.mark.parametrize(
    ("name", "rows", "a_row"), [("network", 5003, 0), ("worst row", 70_001, 5)]
)
def test_activations_are_not_kept_for_every_row(name, rows, a_row):
    sizes = compile_program(build(name)[0])._instance.executable.plan.sizes
    assert sizes[Base.SHARED] + sizes[Base.SCRATCH] < 50_000 + a_row * rows


def test_any_layout_of_a_point_gives_the_same_answer():
    kernel, point = compile_program(build("chain")[0]), np.arange(50.0)
    unaligned = np.frombuffer(b"." + point.tobytes(), offset=1)
    forms = [range(50), point.astype(">f8"), point.astype(np.float32), point.repeat(2)[::2]]
    value, gradient = kernel.value_and_grad(point)
    for form in [*forms, unaligned, point[:, None]]:
        assert kernel.value(form) == value
        np.testing.assert_array_equal(kernel.value_and_grad(form)[1], gradient)


@pytest.mark.parametrize("point", [np.zeros(49), np.zeros(51), np.zeros(50, complex), "x", None])
def test_a_wrong_point_is_refused(point):
    kernel = compile_program(build("chain")[0])
    for method in kernel.value, kernel.value_and_grad:
        with pytest.raises(NaccError):
            method(point)


def test_a_method_outlives_its_kernel_and_leaks_nothing():
    program, point = build("chain")
    method = compile_program(program).value_and_grad
    expected, references = method(point)[0], sys.getrefcount(point)
    del program
    gc.collect()
    value, gradient = method(point)
    fresh = gradient.copy()
    assert method(point)[1] is not method(point)[1]  # The method lets go of all but these two.
    assert sys.getrefcount(gradient) == sys.getrefcount(fresh)
    assert (value, sys.getrefcount(point)) == (expected, references)


def test_python_threads_share_a_kernel():
    program, point = build("network")
    kernel = compile_program(program, threads=2)
    points = [point * scale for scale in np.linspace(0.5, 2, 60)]
    expected = [kernel.value_and_grad(each) for each in points]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(kernel.value_and_grad, points)), expected)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_threads():
    program, point = build("network")
    kernel = compile_program(program, threads=2)
    expected = kernel.value(point)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(7 if kernel.value(point) == expected else 1)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 7


def test_numba_code_calls_a_kernel():
    program, point = build("chain")
    kernel = compile_program(program)
    value_and_grad = kernel.jitted

    @numba.njit
    def step(x):
        return value_and_grad(x - 0.1 * value_and_grad(x)[1])[0]

    assert step(point) == kernel.value(point - 0.1 * kernel.value_and_grad(point)[1])
    with pytest.raises(NaccError, match="50 numbers"):
        step(point[1:])


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Counts the compiles, in a cache of its own."""
    runtime()
    monkeypatch.setenv("NACC_CACHE_DIR", str(tmp_path))
    texts, compile_text = [], native._compile
    monkeypatch.setattr(native, "_compile", lambda text: texts.append(text) or compile_text(text))
    return texts


def chain_value():
    program, point = build("chain")
    return compile_program(program).value(point)


def test_the_cache_serves_only_intact_code_from_a_private_folder(compiles, tmp_path):
    expected = chain_value()
    assert (chain_value(), len(compiles)) == (expected, 1)
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9] + b"corrupted")
    assert (chain_value(), len(compiles)) == (expected, 2)
    if sys.platform != "win32":
        entry.parent.chmod(0o777)
        assert (chain_value(), len(compiles)) == (expected, 3)


def test_an_unusable_cache_costs_only_time(compiles, tmp_path):
    (tmp_path / "kernels").write_text("a file, not a folder")
    assert (chain_value(), len(compiles)) == (chain_value(), 1)


def test_the_cache_is_bounded_under_concurrent_writers(compiles, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "LARGEST_BYTES", 5000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: cache.write(str(number % 9), bytes(900)), range(40)))
    cache.write("last", bytes(900))
    assert cache.read("last") == bytes(900)
    assert sum(path.stat().st_size for path in (tmp_path / "kernels").iterdir()) <= 5000


@pytest.mark.skipif(sys.platform == "win32", reason="Windows commits all that it maps")
def test_an_area_may_span_more_than_the_machine_holds():
    area = new_area(1 << 34)
    area[1 << 33] = 2
    assert area[(1 << 33) - 1 :][:3].tolist() == [0, 2, 0]
    assert area.ctypes.data % 64 == 0


def test_both_variants_hold_one_copy_of_the_data():
    x, rows = nacc.input("x"), np.arange(5000.0)
    circuit = nacc.Circuit(nacc.sum(abs(x - nacc.data("y", rows))))
    relu, softrelu = circuit.compile(), circuit.compile(0.5)
    other = circuit.with_data(y=2 * rows).compile()
    assert relu._instance._data is softrelu._instance._data
    assert (relu.value([0]), other.value([0])) == (rows.sum(), 2 * rows.sum())


def test_a_long_loop_is_scheduled_once_and_never_mistaken_for_another(compiles, monkeypatch):
    plans = []
    monkeypatch.setattr(stored, "plan_loops", lambda *a: plans.append(a) or plan_loops(*a))
    text = """const decay = 0.5
        const first = 0
        data drive = ones((60, 8))
        input x[8]
        h = x
        for k in range(first, first + 50) { h = relu(decay * h + drive[k]) }
        output sum(h)"""

    def value(scale=1.0, **constants):
        drive = scale * np.arange(60.0)[:, None] * np.ones(8)
        return nacc.parse(text, set=constants, data={"drive": drive}).compile().value(np.zeros(8))

    assert [value(), value(), value(3.0)] == pytest.approx([768, 768, 3 * 768])
    assert len(plans) == 1
    assert [value(decay=0), value(first=1)] == pytest.approx([8 * 49, 784])


def test_no_gradient_that_can_be_reached_is_written_again():
    call = nacc.parse("input x[4]\noutput x @ x / 2").compile().value_and_grad
    points = np.arange(24.0).reshape(6, 4)
    whole, part, buffer = call(points[0]), call(points[1])[1][1:], memoryview(call(points[2])[1])
    watched = weakref.ref(call(points[3])[1])
    call(points[4])[1].flags.writeable = False
    for _ in range(4):
        gradient = call(points[5])[1]
        assert gradient.flags.writeable
        assert gradient is not watched()
        assert gradient.tolist() == points[5].tolist()
    assert [*whole[1], *part, *buffer] == [0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11]
