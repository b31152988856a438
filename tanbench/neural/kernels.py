"""What the compiled CPU kernels share."""

import math
from typing import Any

import numpy as np

from tanbench.api.compilation import compile_function

_C1, _C2, _C3, _C4, _C5, _C6 = (
    np.float32(math.log(2) ** power / math.factorial(power)) for power in range(1, 7)
)
LOG2_E = np.float32(math.log2(math.e))
#: Compiles a function on its first call. Sums may be reordered, so that they vectorise.
compile_kernel = compile_function(fastmath={"contract", "reassoc", "nsz"})


@compile_kernel
def compute_exp2(x: Any) -> Any:
    """Return 2**`x` in float32, for `x` clipped to [-126, 0]. Unlike libm's, this function vectorises."""
    x = np.float32(-126) if x < np.float32(-126) else x
    x = np.float32(0) if x > np.float32(0) else x
    exponent = np.rint(x)
    f = x - exponent
    # Taylor's series for |f| <= 1/2 has a relative error under 2e-7.
    mantissa = np.float32(1) + f * (_C1 + f * (_C2 + f * (_C3 + f * (_C4 + f * (_C5 + f * _C6)))))
    return mantissa * np.int32((np.int32(exponent) + 127) << 23).view(np.float32)


@compile_kernel
def generate_bits(seed: Any, out: Any) -> None:
    """Fill `out` with SplitMix64 from `seed` (Steele, Lea and Flood, 2014). numpy's generators are slower."""
    for index in range(len(out)):
        z = seed + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        out[index] = z ^ (z >> np.uint64(31))


@compile_kernel
def apply_dropout(values: Any, gate: Any, dropout: Any, out: Any) -> None:
    """Set the vector `out` to `values` after `dropout`, and to 0 where `gate` is not positive."""
    bits, cutoff, scale = dropout
    for index in range(len(out)):
        out[index] = values[index] * (
            np.float32(0) if (bits[index] < cutoff) | (gate[index] <= np.float32(0)) else scale
        )


@compile_kernel
def allocate_array(shape: tuple[int, ...]) -> Any:
    """Return an uninitialised float32 array of `shape`. Unlike numpy's, it starts on a cache line."""
    size = 1
    for length in shape:
        size *= length
    buffer = np.empty(size + 16, np.float32)
    start = -np.int64(buffer.ctypes.data) % 64 // 4
    return buffer[start : start + size].reshape(shape)
