"""Resampling: along each axis, every new element is a weighted sum of a few old ones."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.frontend import functions
from nacc.frontend.expression import Expression
from nacc.frontend.numpy_extras import along
from nacc.ir.node import Array
from nacc.onnx_import.call import Call, Operator

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda place: np.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: np.floor(place + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_MAPPINGS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners")


def _resize(call: Call) -> Expression:
    z, is_old = call[0], call.opset < 11
    mode = call.choice("mode", "nearest", "linear", "cubic")
    mapping = call.choice("coordinate_transformation_mode", *_MAPPINGS, "asymmetric")
    rounding = _ROUNDINGS[call.choice("nearest_mode", *_ROUNDINGS)]
    sharpness = call.attribute("cubic_coeff_a", -0.75)
    excludes = call.attribute("exclude_outside", 0)
    call.choice("antialias", 0)
    call.asked.add("extrapolation_value")
    for axis, scale, count in _plan(call):
        length = z.shape[axis]
        if count == length and scale == 1:
            continue
        call.store.reserve(8 * count)
        places = _places("asymmetric" if is_old else mapping, length, scale, count)
        if mode == "nearest":
            rounded = (np.floor if scale > 1 else np.ceil) if is_old else rounding
            z = along(z, axis, np.clip(rounded(places), 0, length - 1).astype(np.int64))
            continue
        taps = np.floor(places) + np.arange(*((0, 2) if mode == "linear" else (-1, 3)))[:, None]
        distances = np.abs(taps - places)
        weights = 1 - distances if mode == "linear" else _cubic(distances, sharpness)
        if excludes:
            weights = weights * ((taps >= 0) & (taps < length))
            weights /= weights.sum(0)
        read = np.clip(taps, 0, length - 1).astype(np.int64)
        shaped = weights.reshape(len(taps), *(count if at == axis else 1 for at in range(z.ndim)))
        terms = [along(z, axis, tap) * weight for tap, weight in zip(read, shaped, strict=True)]
        z = reduce(functions.add, terms)
    return z


def _plan(call: Call) -> list[tuple[int, float, int]]:
    """Each axis that is resized, with its scale and its new length."""
    shape, at = call[0].shape, 1 if call.opset < 11 else 2
    axes = call.axes(len(call.tensors), len(shape), tuple(range(len(shape))))
    policy = call.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    has_sizes = call.has(3) and call[3].size > 0
    given = call.constant(3 if has_sizes else at).ravel()
    lengths = np.array([shape[axis] for axis in axes])
    if len(given) != len(axes) or not ((given > 0) & (given < math.inf) & (lengths > 0)).all():
        raise NaccError(f"it needs a positive scale or size for each of {len(axes)} axes")
    # A runtime multiplies in float32, where 10 times 0.7 is 7.
    scales, counts = given, np.floor(lengths.astype(np.float32) * given.astype(np.float32))
    if has_sizes:
        scales, counts = given / lengths, given
    if has_sizes and policy != "stretch":
        scales = np.full(len(axes), scales.min() if policy == "not_larger" else scales.max())
        counts = np.floor(scales * lengths + 0.5)
    if not ((counts >= 1) & (counts < math.inf)).all():
        raise NaccError("its scales leave an axis empty, or endless")
    return list(zip(axes, scales.tolist(), map(int, counts), strict=True))


def _places(mapping: str, length: int, scale: float, count: int) -> Array:
    """Where each new element lies among the old ones."""
    steps = np.arange(count, dtype=np.float64)
    if mapping == "asymmetric":
        return steps / scale
    if count == 1 and mapping in ("align_corners", "pytorch_half_pixel"):
        return steps
    if mapping == "align_corners":
        return steps * (length - 1) / (count - 1)
    shift = (length - count / scale) / 2 if mapping == "half_pixel_symmetric" else 0.0
    return shift + (steps + 0.5) / scale - 0.5


def _cubic(t: Array, a: float) -> Array:
    """Keys' convolution kernel."""
    return np.where(t <= 1, ((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4))


OPERATORS: dict[str, Operator] = {"Resize": _resize}
