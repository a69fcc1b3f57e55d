"""Checks that a certificate is well formed, before anything is proven about it."""

from typing import Any, NamedTuple

import numpy as np

from nacc.certify.geometry import inside_box
from nacc.claims import Evidence
from nacc.ir.node import Array, Shape
from nacc.program.program import Program


class MalformedError(Exception):
    """Its text is the verdict's reason."""


class Certificate(NamedTuple):
    x: Array
    points: Array
    weights: Array
    delta: float
    epsilon: float
    penalty_weights: Array
    feasibility: float


def read_evidence(evidence: Evidence, slopes: int, multipliers: int, dimension: int) -> Evidence:
    """The same fields as finite float64 vectors of these lengths."""
    return Evidence(
        _finite("the slopes", evidence.slopes, (slopes,)),
        _finite("the multipliers", evidence.multipliers, (multipliers,)),
        None if evidence.anchor is None else _finite("the anchor", evidence.anchor, (dimension,)),
    )


def read_point(program: Program, x: Any) -> Array:
    point = _finite("x", x, (program.dimension,))
    if not inside_box(program.region, point):
        raise MalformedError("x lies outside the box")
    return point


def read_certificate(
    program: Program,
    x: Any,
    points: Any,
    weights: Any,
    delta: Any,
    epsilon: Any,
    penalty_weights: Any,
    feasibility: Any,
) -> Certificate:
    """The same fields as finite float64 numbers of the right shapes and signs."""
    x = read_point(program, x)
    weights = _nonnegative("the weights", weights)
    if not weights.size:
        raise MalformedError("the certificate has no points")
    if weights.ndim != 1 or not weights.any():
        raise MalformedError("the weights must be a vector that is not all zero")
    penalties = sum(constraint.excess.size for constraint in program.constraints)
    if penalty_weights is None and penalties:
        raise MalformedError("the circuit has constraints, and the certificate no penalty weights")
    return Certificate(
        x,
        _finite("the points", points, (len(weights), program.dimension)),
        weights,
        float(_nonnegative("delta", delta, ())),
        float(_nonnegative("epsilon", epsilon, ())),
        _nonnegative(
            "the penalty weights", () if penalty_weights is None else penalty_weights, (penalties,)
        ),
        float(_nonnegative("the feasibility tolerance", feasibility, ())),
    )


def _finite(name: str, value: Any, shape: Shape | None) -> Array:
    try:
        array = np.asarray(value).astype(np.float64, order="C", casting="safe", copy=False)
    except TypeError, ValueError:
        raise MalformedError(f"{name} must be made of float64 numbers") from None
    if shape is not None and array.shape != shape:
        raise MalformedError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise MalformedError(f"{name} must be finite")
    return array


def _nonnegative(name: str, value: Any, shape: Shape | None = None) -> Array:
    array = _finite(name, value, shape)
    if (array < 0).any():
        raise MalformedError(f"{name} must not be negative")
    return array
