"""A random circuit of scalar statements, with no array structure for a compiler to find.

Array libraries get it as their experts would write it: one gather for each level of depth.
"""

import itertools

import numpy as np

from benchmarks.kernels.kinks import relu

INPUTS = 100
# Four gates each. With |c| < 0.35 and |d| < 0.3, every value stays in [-1, 1].
FORMS = (
    "relu({a} + {b}) * {c} + {d}",
    "({a} * {b} + {a}) * {c} + {d}",
    "({a} * {c} + {b}) * {c} + {d}",
)
# About a third of the values are read only by the final sum.
GATES_A_STATEMENT = 4 + 1 / 3


class Circuit:
    """Values are numbered by depth, the inputs first."""

    def __init__(self, gates):
        generator = np.random.default_rng(gates)
        count = round(gates / GATES_A_STATEMENT)
        operands = generator.integers(np.arange(INPUTS, INPUTS + count), size=(2, count))
        depths = [0] * INPUTS
        for first, second in operands.T.tolist():
            depths.append(1 + max(depths[first], depths[second]))
        order = np.argsort(depths, kind="stable")
        self.operands = np.argsort(order)[operands[:, order[INPUTS:] - INPUTS]]
        self.forms = generator.integers(len(FORMS), size=count)
        self.c = (generator.uniform(0.2, 0.35, count) * generator.choice([-1, 1], count)).round(6)
        self.d = generator.uniform(-0.3, 0.3, count).round(6)
        self.unread = np.setdiff1d(np.arange(INPUTS + count), self.operands)
        ends = np.cumsum(np.bincount(depths)) - INPUTS
        self.levels = [self._level(start, stop) for start, stop in itertools.pairwise(ends)]

    def _level(self, start, stop):
        forms, c, d = (column[start:stop] for column in (self.forms, self.c, self.d))
        made = slice(INPUTS + start, INPUTS + stop)
        return made, self.operands[:, start:stop].copy(), forms == 0, forms == 1, c, d

    def source(self):
        names = [f"x{k}" for k in range(INPUTS)] + [f"t{k}" for k in range(len(self.forms))]
        lines = [f"input x[{INPUTS}] = uniform(-1, 1)", *(f"x{k} = x[{k}]" for k in range(INPUTS))]
        rows = zip(names[INPUTS:], self.forms, *self.operands, self.c, self.d, strict=True)
        for name, form, a, b, c, d in rows:
            lines.append(f"{name} = " + FORMS[form].format(a=names[a], b=names[b], c=c, d=d))
        return "\n".join([*lines, "output " + " + ".join(names[k] for k in self.unread)])

    def function(self, xp, x):
        values = x
        for _, *tables in self.levels:
            operands, kinked, product, c, d = map(xp.asarray, tables)
            a, b = values[operands]
            inner = xp.where(kinked, xp.relu(a + b), xp.where(product, a * b + a, a * c + b))
            values = xp.concatenate([values, inner * c + d])
        return values[xp.asarray(self.unread)].sum()

    def by_hand(self, width, x):
        values, adjoints = np.zeros((2, INPUTS + len(self.forms)))
        values[:INPUTS], adjoints[self.unread] = x, 1.0
        saved = []
        for made, operands, kinked, product, c, d in self.levels:
            a, b = values.take(operands)
            bent, slope = relu(a + b, width)
            of_a, of_b = np.where(product, b + 1, c), np.where(product, a, 1.0)
            values[made] = np.where(kinked, bent, a * of_a + b * ~product) * c + d
            saved.append((made, operands, c * np.where(kinked, slope, [of_a, of_b])))
        for made, operands, slopes in reversed(saved):
            np.add.at(adjoints, operands.ravel(), (slopes * adjoints[made]).ravel())
        return values[self.unread].sum(), [adjoints[:INPUTS]]
