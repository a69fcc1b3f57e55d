"""Polynomials in numbered atoms, whose coefficients are arrays that carry their rounding errors."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

# What a constant that the user has computed, such as k**2 / 2, may be off by.
ROUNDING = 2.0**-51

# Pairs of an atom and its exponent, which may be negative, in the order of the atoms.
Monomial = tuple[tuple[int, int], ...]


class Coefficient(NamedTuple):
    value: Any
    error: Any

    @property
    def vanishes(self) -> Any:
        """Where it is 0, up to rounding."""
        return (np.abs(self.value) <= self.error) & np.isfinite(self.error)


class Polynomial:
    def __init__(self, terms: dict[Monomial, Coefficient]) -> None:
        self.terms = {
            monomial: each
            for monomial, each in terms.items()
            if not (monomial and np.all(each.vanishes))
        }

    @classmethod
    def number(cls, value: Any, error: Any = 0.0) -> Polynomial:
        return cls({(): Coefficient(value, error + ROUNDING * np.abs(value))})

    @classmethod
    def atom(cls, number: int) -> Polynomial:
        return cls({((number, 1),): Coefficient(1.0, 0.0)})

    @property
    def constant(self) -> Coefficient | None:
        """None if it has an atom."""
        return None if any(self.terms) else self.terms.get((), Coefficient(0.0, 0.0))

    @property
    def is_zero(self) -> bool:
        return all(np.all(each.vanishes) for each in self.terms.values())

    @property
    def key(self) -> tuple[Hashable, ...]:
        return tuple(
            (monomial, np.asarray(each.value + 0.0).tobytes())
            for monomial, each in sorted(self.terms.items())
            if not np.all(each.vanishes)
        )

    def inverse(self) -> Polynomial | None:
        """None unless it is a single term."""
        terms = [item for item in self.terms.items() if not np.all(item[1].vanishes)]
        if len(terms) != 1 or np.any(terms[0][1].vanishes):
            return None
        monomial, (value, error) = terms[0]
        size = np.abs(value)
        inverse = Coefficient(np.divide(1.0, value), (error / (size - error) + ROUNDING) / size)
        return Polynomial({tuple((atom, -power) for atom, power in monomial): inverse})

    def __neg__(self) -> Polynomial:
        return Polynomial({key: Coefficient(-c.value, c.error) for key, c in self.terms.items()})

    def __add__(self, other: Polynomial) -> Polynomial:
        return _collected([*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        return _collected(
            [
                (_product(first, second), _times(left, right))
                for first, left in self.terms.items()
                for second, right in other.terms.items()
            ]
        )


def _times(left: Coefficient, right: Coefficient) -> Coefficient:
    value = left.value * right.value
    inherited = np.abs(left.value) * right.error + left.error * (np.abs(right.value) + right.error)
    return Coefficient(value, inherited + ROUNDING * np.abs(value))


def _product(first: Monomial, second: Monomial) -> Monomial:
    powers = dict(first)
    for atom, power in second:
        powers[atom] = powers.get(atom, 0) + power
    return tuple(sorted(item for item in powers.items() if item[1]))


def _collected(terms: list[tuple[Monomial, Coefficient]]) -> Polynomial:
    totals: dict[Monomial, Coefficient] = {}
    for monomial, each in terms:
        if earlier := totals.get(monomial):
            value = earlier.value + each.value
            each = Coefficient(value, earlier.error + each.error + ROUNDING * np.abs(value))
        totals[monomial] = each
    return Polynomial(totals)
