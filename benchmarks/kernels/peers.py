"""Each peer's value and gradient, in float64.

A peer keeps its variables, data and results in its own arrays and shapes, and pays for no
conversion. nacc is timed from a NumPy point to a new NumPy gradient.
"""

import itertools
import math
import operator
import tempfile
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nacc.transform.scalarize import scalarize


class Case(NamedTuple):
    """A workload in one variant, with its variables and data by name."""

    workload: object
    program: object
    point: np.ndarray
    variables: dict
    data: dict
    width: float


class Peer(NamedTuple):
    """`prepare(case)` gives a call that returns the value and a list of gradients.

    The caps, in nodes of the gate view, keep its compile time within reason. `least` leaves out
    circuits on which its cost per call is known to lose to its other mode.
    """

    prepare: Callable
    most: float = math.inf
    most_unrolled: float = math.inf
    least: int = 0

    def takes(self, workload, size):
        return (
            self.least <= size <= min(self.most, self.most_unrolled if workload.unrolled else size)
        )

    def caps(self):
        limits = [f"at least {self.least:,} gates"] * (self.least > 0)
        limits += [f"at most {self.most:,} gates"] * (self.most < math.inf)
        limits += [f"at most {self.most_unrolled:,} if unrolled"] * (self.most_unrolled < math.inf)
        return ", ".join(limits) or "every workload"


class Arrays:
    """A library's namespace with the kinks of one variant. Subclasses add what differs."""

    def __init__(self, library, width):
        self.library, self.width = library, width
        self.where, self.concatenate = library.where, library.concatenate
        self.asarray = library.asarray

    def relu(self, z):
        a = self.width
        return (
            self.where(z >= a, z, self.plain_relu(z + a) ** 2 * (0.25 / a))
            if a
            else self.plain_relu(z)
        )

    def abs(self, z):
        a = self.width
        return self.where(abs(z) < a, z * z * (0.5 / a) + a / 2, abs(z)) if a else abs(z)

    def maximum(self, left, right):
        return left + self.relu(right - left) if self.width else self.library.maximum(left, right)

    def largest(self, z):
        while self.width and len(z) > 1:
            pairs = z[: len(z) - len(z) % 2].reshape(-1, 2)
            winners = self.maximum(pairs[:, 0], pairs[:, 1])
            z = self.concatenate([winners, z[-1:]]) if len(z) % 2 else winners
        return z.max()

    def maxpool(self, images):
        count, channels, height, width = images.shape
        tiles = images.reshape(count, channels, height // 2, 2, width // 2, 2)
        rows = self.maximum(tiles[..., 0], tiles[..., 1])
        return self.maximum(rows[:, :, :, 0], rows[:, :, :, 1])


def with_jax(case):
    import jax

    jax.config.update("jax_enable_x64", True)
    # Handing each call to another thread would only add to its latency.
    jax.config.update("jax_cpu_enable_async_dispatch", False)

    class JaxArrays(Arrays):
        plain_relu = staticmethod(jax.nn.relu)

        sort = staticmethod(jax.numpy.sort)

        def sparse_product(self, matrix, vector):
            listed = matrix.tocoo()
            terms = listed.data * vector[listed.col]
            return jax.ops.segment_sum(terms, listed.row, matrix.shape[0], indices_are_sorted=True)

        def conv(self, images, filters):
            return jax.lax.conv(images, filters, (1, 1), "SAME")

        def scan(self, step, first, inputs):
            return jax.lax.scan(lambda state, row: (step(state, row),) * 2, first, inputs)[1]

    function = jax.jit(jax.value_and_grad(_positional(case, JaxArrays(jax.numpy, case.width))))
    variables, data = jax.device_put([list(case.variables.values()), list(case.data.values())])

    def call():
        result = function(variables, data)
        result[0].block_until_ready()
        return result

    return call


def with_torch(case, *, compiled):
    import torch
    from torch.nn import functional

    class TorchArrays(Arrays):
        plain_relu = staticmethod(torch.relu)

        def sort(self, array):
            return torch.sort(array).values

        def sparse_product(self, matrix, vector):
            if not hasattr(self, "matrix"):
                parts = map(torch.tensor, (matrix.indptr, matrix.indices, matrix.data))
                self.matrix = torch.sparse_csr_tensor(*parts, matrix.shape)
            return self.matrix @ vector

        def conv(self, images, filters):
            return functional.conv2d(images, filters, padding=1)

        def maxpool(self, images):
            return super().maxpool(images) if self.width else functional.max_pool2d(images, 2)

        def scan(self, step, first, inputs):
            return torch.stack(list(itertools.accumulate(inputs, step, initial=first))[1:])

    function = _positional(case, TorchArrays(torch, case.width))
    variables = [torch.tensor(v, requires_grad=not compiled) for v in case.variables.values()]
    data = [torch.tensor(array) for array in case.data.values()]
    if compiled:
        # One graph for both passes. All workloads share its code object, so forget the last.
        torch.compiler.reset()
        both = torch.compile(torch.func.grad_and_value(function), dynamic=False, fullgraph=True)
        return lambda: both(variables, data)[::-1]

    def call():
        value = function(variables, data)
        return value.detach(), torch.autograd.grad(value, variables)

    return call


def _positional(case, arrays):
    function, names = case.workload.function, [*case.variables, *case.data]
    return lambda variables, data: function(
        arrays, **dict(zip(names, [*variables, *data], strict=True))
    )


def with_numpy(case):
    return partial(case.workload.by_hand, case.width, **case.variables, **case.data)


class _Symbols:
    """A GateMaker for CasADi. SX is a graph of scalars, so this is the graph that a user builds."""

    def __init__(self, casadi, case):
        a, self.offsets = case.width, case.program.offsets
        self.x = casadi.SX.sym("x", case.program.dimension)
        self.made = casadi.vertsplit(self.x)
        self.gates = {
            "add": operator.add,
            "subtract": operator.sub,
            "multiply": operator.mul,
            "negate": operator.neg,
            "relu": lambda z: casadi.fmax(z, 0),
            "abs": casadi.fabs,
            "max": casadi.fmax,
            "min": casadi.fmin,
        }

        def bump(gap):
            return casadi.fmax(a - casadi.fabs(gap), 0) ** 2 * (0.25 / a)

        if a:
            self.gates["relu"] = lambda z: casadi.fmax(z, 0) + bump(z)
            self.gates["abs"] = lambda z: casadi.fabs(z) + 2 * bump(z)
            self.gates["max"] = lambda left, right: casadi.fmax(left, right) + bump(left - right)

    def _keep(self, symbols, shape):
        first = len(self.made)
        self.made += symbols
        return np.arange(first, len(self.made)).reshape(shape)

    def variable(self, node):
        return self.offsets[node] + np.arange(node.size).reshape(node.shape)

    def constant(self, node, value):
        return self._keep(value.ravel().tolist(), value.shape)

    def gate(self, gate, node, *operands):
        columns = [[self.made[k] for k in np.ravel(operand).tolist()] for operand in operands]
        return self._keep(
            list(map(self.gates[gate.name], *columns, strict=True)), np.shape(operands[0])
        )


def with_casadi(case, *, compiled):
    import casadi

    symbols = _Symbols(casadi, case)
    value = symbols.made[int(scalarize(case.program, [case.program.output], symbols)[0])]
    outputs = [value, casadi.densify(casadi.gradient(value, symbols.x))]
    function = casadi.Function("f", [symbols.x], outputs, {"cse": True})
    if compiled:
        with tempfile.TemporaryDirectory() as folder:
            generator = casadi.CodeGenerator("f.c")
            generator.add(function)
            # On long straight-line code, -O2 takes the compiler far too long.
            level = "-O2" if function.n_instructions() < 20_000 else "-O1"
            flags = [level, "-march=native", "-ffinite-math-only", "-fno-signed-zeros"]
            options = {"flags": flags, "directory": f"{folder}/", "cleanup": False}
            function = casadi.external(
                "f", casadi.Importer(generator.generate(f"{folder}/"), "shell", options)
            )
    # The buffered call skips the conversions that make up most of an ordinary one.
    buffer, trigger = function.buffer()
    point, result = case.point.copy(), (np.zeros(1), [np.zeros(case.point.size)])
    buffer.set_arg(0, memoryview(point))
    buffer.set_res(0, memoryview(result[0]))
    buffer.set_res(1, memoryview(result[1][0]))

    def call(alive=(function, buffer, point)):
        trigger()
        return result

    return call


PEERS = {
    "jax": Peer(with_jax, most_unrolled=400_000),
    "torch": Peer(partial(with_torch, compiled=False)),
    "torch-compiled": Peer(partial(with_torch, compiled=True), most_unrolled=0, least=1_000_000),
    "casadi": Peer(partial(with_casadi, compiled=False), most=200_000),
    "casadi-c": Peer(partial(with_casadi, compiled=True), most=20_000),
    "numpy": Peer(with_numpy),
}
