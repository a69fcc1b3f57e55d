"""Circuits at awkward sizes, each of which takes its own path through the compiler."""

import functools
import itertools

import numpy as np

from nacc.frontend import declare, layers
from nacc.frontend import functions as f
from nacc.program.program import make_program


def _network(random, rows, *widths, loss=f.mean):
    values = declare.data("X", random.normal(size=(rows, widths[0])))
    for layer, shape in enumerate(itertools.pairwise(widths)):
        values = f.relu(values) if layer else values
        values = values @ declare.input(f"W{layer}", shape) / shape[0] ** 0.5
        values = values + declare.bias(f"b{layer}", shape[1])
    return loss(f.abs(values - declare.data("y", random.normal(size=values.shape))))


def _chain(random, length):
    x = declare.input("x", length)
    a, b = x[:-1], x[1:]
    return f.sum(f.max(-a - b, -a - b + a**2 + b**2 - 1))


def _banded_maximum(random, length):
    x = declare.input("x", length)
    left, right = f.concat([f.zeros(1), x[:-1]]), f.concat([x[1:], f.zeros(1)])
    return f.max(f.abs(f.tanh(x) + 0.1 * left - 0.1 * right)) - f.min(f.sin(x))


def _minimax(random, rows, columns):
    return f.max(f.abs(random.normal(size=(rows, columns)) @ declare.input("x", columns) / 30))


def _convolution(random, rows):
    values = declare.data("X", random.normal(size=(rows, 2, 7, 6)))
    values = layers.conv2d(values, declare.input("K", (5, 2, 3, 3)), padding=1)
    values = f.relu(values + declare.bias("b", 5)[:, None, None])
    values = layers.conv2d(values, declare.input("L", (3, 5, 2, 3)), padding=(0, 1)) / 9
    logits = layers.maxpool2d(values, 3).reshape(rows, -1) @ declare.input("W", (12, 7))
    return f.mean(f.cross_entropy(logits, random.integers(0, 7, rows)))


def _filter(random, length):
    signal = declare.input("x", (1, 1, 1, length))
    return f.sum(f.abs(layers.conv2d(signal, declare.input("taps", (1, 1, 1, 9)))))


def _low_rank(random, rows):
    left, right = declare.input("U", (30, 5)), declare.input("V", (20, 5))
    i, j = random.integers(0, 30, rows), declare.data("j", random.integers(0, 20, rows))
    return f.mean(f.abs(f.sum(left[i] * right[j], axis=1) - random.normal(size=rows)))


def _factors(random, rows):
    product = declare.input("U", (rows, 3)) @ declare.input("V", (3, 41))
    return f.sum(f.abs(product - random.normal(size=product.shape)))


def _total_variation(random, side):
    x = declare.input("x", (side, side + 3))
    slopes = f.stack([x[1:, 1:] - x[:-1, 1:], x[1:, 1:] - x[1:, :-1]])
    return f.sum(f.norm(slopes, axis=0)) + f.sum((x - random.normal(size=x.shape)) ** 2)


def _stencil(random, rows, columns):
    x = declare.input("x", (rows, columns))
    steps = f.sum(f.abs(x[1:] - x[:-1])) + f.sum(f.abs(x[:, 2:] - x[:, :-2]))
    return steps + f.sum((x - random.normal(size=x.shape)) ** 2)


def _recurrence(random, steps):
    matrix, controls = declare.input("A", (7, 7)), declare.input("u", (steps, 7))
    state = f.ones(7)
    for step in range(steps):
        state = f.clip(matrix @ state * 0.2 + controls[step], -1, 1 + step / 100)
    return f.sum(state)


def _scalars(random, count):
    x, scale = declare.input("x", 5), declare.data("scale", random.normal(size=3))
    values = list(x)
    forms = [
        lambda a, b: a * scale[1] + b * 0.3,
        lambda a, b: f.max(a, b) - f.relu(f.min(a, 0.1)),
        lambda a, b: f.tanh(a * b) / (2 + f.cos(a)),
        lambda a, b: f.sin(a) + f.sqrt(f.exp(-f.abs(b)) + f.log(1 + f.sigmoid(b))),
    ]
    for form in itertools.islice(itertools.cycle(forms), count):
        values.append(form(values[random.integers(len(values))], values[-1]))
    running = sum(values[::3]) * (1 - sum(-value for value in values[1::2])) / 100
    return running + values[-1] + f.norm(x) + f.logsumexp(x) + f.max(x[::-1] * x)


def _wide_scalars(random, count):
    values = list(declare.input("x", 40))
    for _ in range(count):
        a, b = (values[at] for at in random.integers(len(values), size=2))
        inner = f.relu(a + b) if random.random() < 0.5 else a - f.max(a, b)
        values.append(inner * random.uniform(-0.4, 0.4) + 0.1)
    return sum(values[-count // 3 :])


def _simulation(random, steps):
    controls, drag = declare.input("u", steps), declare.input("drag")
    position, speed, before, cost = f.sin(drag), controls[0], controls[1], 0.0
    for step in range(steps):
        push = f.clip(controls[step] - 0.1 * position, -1, 1 + step / 100)
        speed, before = 0.6 * speed + 0.1 * f.tanh(drag * before) + push, speed
        position = f.relu(0.9 * position + 0.1 * speed + random.normal(0, 0.1))
        cost = cost + f.abs(position - 1) + speed * speed
    return cost


CIRCUITS = {
    "tiny network": (_network, 3, 2, 2, 1),
    "network": (_network, 5003, 7, 33, 13, 3),
    "wide network": (_network, 211, 333, 23, 2),
    "worst row": (functools.partial(_network, loss=f.max), 70_001, 3, 16, 17, 1),
    "chain": (_chain, 50),
    "long chain": (_chain, 100_003),
    "banded maximum": (_banded_maximum, 50_001),
    "minimax": (_minimax, 1001, 301),
    "convolution": (_convolution, 203),
    "filter": (_filter, 30_011),
    "low rank": (_low_rank, 20_001),
    "factors": (_factors, 1001),
    "total variation": (_total_variation, 300),
    "stencil": (_stencil, 301, 290),
    "narrow stencil": (_stencil, 1001, 3),
    "recurrence": (_recurrence, 60),
    "simulation": (_simulation, 70),
    "few scalars": (_scalars, 4),
    "wide scalars": (_wide_scalars, 700),
    "many scalars": (_scalars, 200),
}


def build(name):
    """A new program, which shares no kernel with an earlier one, and a point."""
    random = np.random.default_rng(0)
    maker, *sizes = CIRCUITS[name]
    program = make_program(maker(random, *sizes))
    return program, random.normal(size=program.dimension)
