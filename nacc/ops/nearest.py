"""Smooth functions of constants, rounded to the nearest float.

Constants enter a result's fingerprint by their bits, and NumPy's last bit depends on the processor.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nacc.floating import ieee_mode
from nacc.ops import gates
from nacc.ops.gates import Gate

Array = NDArray[np.float64]

_BITS = 128


@ieee_mode()
def nearest(gate: Gate, operands: Sequence[Array], rough: Array) -> Array:
    """`rough` is NumPy's value. It stands where it is exact, as at 0 and at infinity."""
    if not gate.exact:
        return rough
    if gate is gates.POWER and (operands[1] == 2).all():
        return np.asarray(operands[0] * operands[0])
    from flint import arb  # Importing it is slow.

    from nacc.ops.precision import arb_precision

    chosen = np.isfinite([rough, *operands]).all(axis=0) & (rough != 0)
    columns = (map(arb, operand[chosen].tolist()) for operand in operands)
    value = np.array(rough)
    with arb_precision(_BITS):
        value[chosen] = list(map(float, map(gate.exact, *columns, strict=True)))
    return value
