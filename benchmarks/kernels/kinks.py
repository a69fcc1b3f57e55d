"""NumPy's kinks with their slopes, at softrelu width `a`. Width 0 is relu."""

import numpy as np


def relu(z, a):
    if not a:
        return np.maximum(z, 0.0), z > 0
    slope = np.clip(z * (0.5 / a) + 0.5, 0.0, 1.0)
    return np.maximum(z, a * slope * slope), slope


def absolute(z, a):
    if not a:
        return np.abs(z), np.sign(z)
    slope = np.clip(z * (1 / a), -1.0, 1.0)
    return np.maximum(np.abs(z), (0.5 * a) * (slope * slope + 1)), slope


def maximum(left, right, a):
    """The slope is that of the right operand."""
    if not a:
        return np.maximum(left, right), right > left
    rise, slope = relu(right - left, a)
    return left + rise, slope


def float_relu(z, a):
    """Plain floats, which beat NumPy on a single number."""
    if z >= a:
        return z, 1.0
    return ((z + a) ** 2 / (4 * a), (z + a) / (2 * a)) if z > -a else (0.0, 0.0)
