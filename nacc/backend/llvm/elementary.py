"""exp, log and their kin on vectors, to a few units in the last place.

They use only IEEE operations, so that unlike a platform's own they give the same bits everywhere.
"""

import math
from collections.abc import Callable, Sequence

from nacc.backend.llvm.builder import DOUBLE, WORD, Register, Value, float_bits
from nacc.ops import gates
from nacc.ops.gates import Gate

# Adding this rounds to a whole number, which then stands in the low bits.
_ROUNDER = 1.5 * 2.0**52
# Each constant as a sum of doubles, each the rounding error of those before.
_LOG_TWO = (math.log(2), 2.3190468138462996e-17)
_HALF_PI = (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)
_LARGEST_REDUCED_ANGLE = 1e9
# exp(z^2) erfc(z) for z from 1 to _ERF_END, where erf rounds to 1. It is interpolated at 18
# Chebyshev points, as a polynomial in 1 / (z + 2) - _ERFCX_MIDDLE.
_ERF_END, _ERFCX_MIDDLE = 6.0, 0.23
_ERFCX = (
    *(0.222727159513046, 1.5601114619773344, 3.5661106762707533),
    *(4.950162464705745, 1.646887041253572, -6.616087679719551),
    *(-5.6588476406653125, 14.952785411241234, 11.430712397953661),
    *(-48.54044876962759, -2.3858514425134887, 165.80481432456844),
    *(-169.2265542559954, -418.39059223289377, 1247.5177119843781),
    *(-139.44955681047054, -4748.303795378079, 7241.832068299164),
)
# (1 + 2 z) exp(z^2) erfc(z) for all z >= 0, at 24 Chebyshev points of (z - 4) / (z + 4).
_WHOLE_ERFCX = (
    *(1.2329951186255526, -0.1396211168405625, 0.015379652102610162),
    *(0.0680970542546862, -0.10103906603585294, 0.09373283499865172),
    *(-0.06633036582050367, 0.0371675155318432, -0.01619773397992426),
    *(0.005031970032548695, -0.0007577737141838885, -0.00019925700412184815),
    *(0.0001506231178516207, -2.439811794207995e-05, -1.1225140354449658e-05),
    *(5.707239573693257e-06, 2.980596055322769e-07, -8.218020654813044e-07),
    *(7.111912428010423e-08, 1.0683442926744586e-07, -1.6357383982124768e-08),
    *(-1.2544825403855518e-08, 1.5712153638319064e-09, 9.655408225482863e-10),
)
# The Bernoulli numbers of even index from 2, for Stirling's series, which is used from _STIRLING.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_STIRLING = 8


def at_least(value: Value, floor: Value | float) -> Value:
    """One instruction, which keeps a NaN in `value`."""
    floor = value.like(floor)
    return floor.where(floor > value, value)


def at_most(value: Value, ceiling: Value | float) -> Value:
    ceiling = value.like(ceiling)
    return ceiling.where(ceiling < value, value)


def _polynomial(z: Value, coefficients: Sequence[float]) -> Value:
    """The lowest coefficient comes first. Even and odd powers make two chains, which overlap."""
    square = z * z
    halves = []
    for chain in (coefficients[::2], coefficients[1::2]):
        total = z.like(chain[-1])
        for coefficient in chain[-2::-1]:
            total = total.intrinsic("fma", square, coefficient)
        halves.append(total)
    return halves[1].intrinsic("fma", z, halves[0])


def _reduce(z: Value, period: Sequence[float]) -> tuple[Value, Value]:
    """The nearest multiple of the period, with the rounder added, and what is left of z."""
    rounded = z.intrinsic("fma", 1 / period[0], _ROUNDER)
    multiple = rounded - _ROUNDER
    for piece in period:
        z = multiple.intrinsic("fma", -piece, z)
    return rounded, z


def _power_of_two(rounded: Value) -> Value:
    return ((rounded.reinterpret(WORD) + 1023) << 52).reinterpret(DOUBLE)


def _split_exp(z: Value) -> tuple[Value, Value]:
    """k, with the rounder added, and p, such that exp(z) = 2^k (1 + p)."""
    rounded, rest = _reduce(z, _LOG_TWO)
    tail = _polynomial(rest, [1 / math.factorial(power) for power in range(2, 14)])
    return rounded, (rest * rest).intrinsic("fma", tail, rest)


def exp(z: Value) -> Value:
    rounded, excess = _split_exp(at_most(at_least(z, -746.0), 710.0))
    # 2^k may be out of range where the result is not, so it is applied in two halves.
    half = (rounded - _ROUNDER).intrinsic("fma", 0.5, _ROUNDER)
    return (excess + 1.0) * _power_of_two(half) * _power_of_two(rounded - (half - _ROUNDER))


def tanh(z: Value) -> Value:
    rounded, excess = _split_exp(at_most(z.intrinsic("fabs"), 20.0) * 2.0)
    scale = _power_of_two(rounded)
    growth = scale.intrinsic("fma", excess, scale - 1.0)
    return (growth / (growth + 2.0)).intrinsic("copysign", z)


def sigmoid(z: Value) -> Value:
    decay = exp(-z.intrinsic("fabs"))
    return decay.where(z < 0.0, 1.0) / (decay + 1.0)


def _split_log(z: Value) -> tuple[Value, Value, Value, Value]:
    """The exponent, the excess, the ratio and the tail of its series that are named below."""
    subnormal = z < 2.0**-1022
    bits = (z * 2.0**54).where(subnormal, z).reinterpret(WORD)
    # z = 2^exponent (1 + excess), with 1 + excess between the root of 1/2 and the root of 2.
    lowest = float_bits(math.sqrt(0.5))
    bits = bits + (float_bits(1.0) - lowest)
    excess = ((bits & (2**52 - 1)) + lowest).reinterpret(DOUBLE) - 1.0
    biased = ((bits >> 52) | float_bits(2.0**52)).reinterpret(DOUBLE)
    exponent = biased - z.like(2.0**52 + 1023 + 54).where(subnormal, 2.0**52 + 1023)
    # log(1 + excess) = 2 atanh(ratio), and 2 ratio = excess - ratio excess.
    ratio = excess / (excess + 2.0)
    square = ratio * ratio
    tail = square * _polynomial(square, [2 / odd for odd in range(3, 25, 2)])
    return exponent, excess, ratio, tail


def log(z: Value) -> Value:
    exponent, excess, ratio, tail = _split_log(z)
    small = exponent.intrinsic("fma", _LOG_TWO[1], ratio.intrinsic("fma", tail - excess, excess))
    result = exponent.intrinsic("fma", _LOG_TWO[0], small).where(z < math.inf, z)
    return result.where(z > 0.0, z.like(-math.inf).where(z.equals(0.0), math.nan))


def _wave(z: Value, name: str, quarter_turns: int) -> Value:
    function = z.function
    rounded, rest = _reduce(z, _HALF_PI)
    square = rest * rest
    signed = [(-1) ** (power // 2) / math.factorial(power) for power in range(18)]
    sine = (rest * square).intrinsic("fma", _polynomial(square, signed[3::2]), rest)
    cosine = square.intrinsic("fma", _polynomial(square, signed[2::2]), 1.0)
    quadrant = rounded.reinterpret(WORD) + quarter_turns
    unsigned = sine.where((quadrant & 1).equals(0), cosine)
    result = Register(unsigned.where((quadrant & 2).equals(0), -unsigned))
    # Huge angles need hundreds of digits of pi, which the platform's library has.
    huge = z.intrinsic("fabs") > _LARGEST_REDUCED_ANGLE
    with function.when(huge.convert("bitcast", f"i{z.lanes}").compare("ne", 0)):
        exact = function.pack([function.call(DOUBLE, name, z.lane(at)) for at in range(z.lanes)])
        result.set(exact.where(huge, result.get()))
    return result.get()


def sin(z: Value) -> Value:
    return _wave(z, "sin", 0)


def cos(z: Value) -> Value:
    return _wave(z, "cos", 1)


def log1p(z: Value) -> Value:
    """The second term is what rounding 1 + z has lost."""
    total = z + 1.0
    value = log(total)
    return (value + (z - (total - 1.0)) / total).where(value.intrinsic("fabs") < math.inf, value)


def erf(z: Value) -> Value:
    """A series up to 1, and beyond that 1 - exp(-z^2) times a fit of what is left."""
    size = at_most(z.intrinsic("fabs"), _ERF_END)
    series = [
        2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(18)
    ]
    near = size * _polynomial(size * size, series)
    far = 1.0 - exp(-(size * size)) * _polynomial(1.0 / (size + 2.0) - _ERFCX_MIDDLE, _ERFCX)
    return near.where(size < 1.0, far).intrinsic("copysign", z)


def atan2(y: Value, x: Value) -> Value:
    """The angle from the nearest axis or diagonal has a tangent under 0.42: a short series."""
    rise, run = y.intrinsic("fabs"), x.intrinsic("fabs")
    is_steep = rise > run
    low, high = run.where(is_steep, rise), rise.where(is_steep, run)
    tangent = (low / high).where(low.compare("une", high), low.like(1.0).where(high > 0.0, 0.0))
    is_diagonal = tangent > math.sqrt(2) - 1
    rest = ((tangent - 1.0) / (tangent + 1.0)).where(is_diagonal, tangent)
    square = rest * rest
    tail = _polynomial(square, [(-1) ** k / (2 * k + 1) for k in range(1, 21)])
    angle = (rest * square).intrinsic("fma", tail, rest)
    angle = (angle + math.pi / 4).where(is_diagonal, angle)
    angle = (math.pi / 2 - angle).where(is_steep, angle)
    return (math.pi - angle).where(x.reinterpret(WORD) < 0, angle).intrinsic("copysign", y)


def power(z: Value, p: Value) -> Value:
    """exp(p log z), with the logarithm in two parts, since exp magnifies its rounding."""
    exponent, excess, ratio, tail = _split_log(z)
    lost = (-ratio).intrinsic("fma", excess, excess - ratio * 2.0) * (1.0 - ratio)
    whole, twice = exponent * _LOG_TWO[0], ratio * 2.0
    rough = whole + twice
    small = exponent.intrinsic("fma", _LOG_TWO[1], exponent.intrinsic("fma", _LOG_TWO[0], -whole))
    small = ratio.intrinsic("fma", tail, small + lost + (twice - (rough - whole)))
    high = rough + small
    low = small - (high - rough)
    at_zero = (z.like(-math.inf).where(p.compare("une", 0.0), 0.0)).where(z.equals(0.0), math.nan)
    high = high.where(z < math.inf, z).where(z > 0.0, at_zero)
    product = p * high
    rest = p.intrinsic("fma", low, p.intrinsic("fma", high, -product))
    value = exp(product)
    return value.intrinsic("fma", rest, value).where(product.intrinsic("fabs") < 709.0, value)


def expm1(z: Value) -> Value:
    rounded, excess = _split_exp(at_most(at_least(z, -40.0), 710.0))
    # Half the power of two is in range wherever the result is.
    half = _power_of_two(rounded - 1.0)
    return z.where(z.intrinsic("fabs") < 1e-300, half.intrinsic("fma", excess, half - 0.5) * 2.0)


def asinh(z: Value) -> Value:
    size = z.intrinsic("fabs")
    is_huge = size > 1e17
    growth = size + size * size / (size.intrinsic("fma", size, 1.0).intrinsic("sqrt") + 1.0)
    value = log1p(size.where(is_huge, growth)) + z.like(_LOG_TWO[0]).where(is_huge, 0.0)
    return value.intrinsic("copysign", z)


def _raised(z: Value) -> tuple[Value, Value, Value, Value]:
    """z raised into the range of Stirling's series, with the product of the numbers stepped over.

    The product's first two derivatives follow it. All are NaN for a negative z.
    """
    product, slope, bend = z, z.like(1.0), z.like(0.0)
    for step in range(1, _STIRLING):
        factor = z + float(step)
        bend = bend.intrinsic("fma", factor, slope * 2.0)
        slope, product = slope.intrinsic("fma", factor, product), product * factor
    is_small = z < float(_STIRLING)
    raised = z.like(math.nan).where(z < 0.0, (z + float(_STIRLING)).where(is_small, z))
    slope, bend = slope.where(is_small, 0.0), bend.where(is_small, 0.0)
    return raised, product.where(is_small, 1.0), slope, bend


def gammaln(z: Value) -> Value:
    """Near its zeros, at 1 and 2, the error is absolute: under 1e-14."""
    raised, product, _, _ = _raised(z)
    inverse = 1.0 / raised
    terms = [number / ((2 * k + 2) * (2 * k + 1)) for k, number in enumerate(_BERNOULLI)]
    series = inverse.intrinsic(
        "fma", _polynomial(inverse * inverse, terms), math.log(math.tau) / 2 - 0.5
    )
    return (raised - 0.5).intrinsic("fma", log(raised) - 1.0, -log(product)) + series


def digamma(z: Value) -> Value:
    raised, product, slope, _ = _raised(z)
    inverse = 1.0 / raised
    terms = [number / (2 * k + 2) for k, number in enumerate(_BERNOULLI)]
    series = inverse * inverse.intrinsic("fma", _polynomial(inverse * inverse, terms), 0.5)
    return log(raised) - series - slope / product


def trigamma(z: Value) -> Value:
    raised, product, slope, bend = _raised(z)
    inverse, ratio = 1.0 / raised, slope / product
    series = inverse.intrinsic("fma", _polynomial(inverse * inverse, _BERNOULLI), 0.5)
    return inverse * inverse.intrinsic("fma", series, 1.0) + (ratio * ratio - bend / product)


def _normal_tail(z: Value) -> tuple[Value, Value]:
    """exp(-z^2 / 2), and the factor that makes it the normal probability beyond |z|."""
    size = at_most(z.intrinsic("fabs"), 1e300) * math.sqrt(0.5)
    factor = _polynomial((size - 4.0) / (size + 4.0), _WHOLE_ERFCX) / size.intrinsic(
        "fma", 4.0, 2.0
    )
    near = at_most(z.intrinsic("fabs"), 40.0)
    square = near * near
    decay = exp(square * -0.5)
    return decay.intrinsic("fma", near.intrinsic("fma", near, -square) * -0.5, decay), factor


def ndtr(z: Value) -> Value:
    decay, factor = _normal_tail(z)
    tail = decay * factor
    return tail.where(z < 0.0, 1.0 - tail)


def log_ndtr(z: Value) -> Value:
    decay, factor = _normal_tail(z)
    tail, is_low = decay * factor, z < 0.0
    rest = 1.0 - tail
    lost = ((1.0 - rest) - tail) / rest
    return log(factor.where(is_low, rest)) + (z * z * -0.5).where(is_low, lost)


def hazard(z: Value) -> Value:
    decay, factor = _normal_tail(z)
    is_low = z < 0.0
    density = z.like(1.0).where(is_low, decay) * (1 / math.sqrt(math.tau))
    return density / factor.where(is_low, 1.0 - decay * factor)


EMITTERS: dict[Gate, Callable[..., Value]] = {
    gates.EXP: exp,
    gates.LOG: log,
    gates.TANH: tanh,
    gates.SIGMOID: sigmoid,
    gates.SIN: sin,
    gates.COS: cos,
    gates.LOG1P: log1p,
    gates.ERF: erf,
    gates.ATAN2: atan2,
    gates.POWER: power,
    gates.EXPM1: expm1,
    gates.ASINH: asinh,
    gates.GAMMALN: gammaln,
    gates.DIGAMMA: digamma,
    gates.TRIGAMMA: trigamma,
    gates.LOG_NDTR: log_ndtr,
    gates.NDTR: ndtr,
    gates.HAZARD: hazard,
}
