"""The compiled CPU form of `mmd._apply_kernels`."""

from typing import Any

import numpy as np

from tanbench.neural.kernels import compile_kernel, compute_exp2


@compile_kernel
def apply_kernels(products: Any, half_norms: Any, weights: Any, scale: Any, sums: Any) -> Any:
    """Do the work of `mmd._apply_kernels` in one pass, on arrays."""
    term, row_count = 0.0, np.uint64(len(products))
    for row in range(len(products)):
        half_norm, weight = half_norms[row], weights[row]
        for is_mirrored in range(2):
            start, end = (row_count, np.uint64(len(sums))) if is_mirrored else (np.uint64(0), row_count)
            total = slope_total = np.float32(0)
            for column in range(start, end):
                k1 = compute_exp2((products[row, column] - half_norm - half_norms[column]) * scale)
                k2 = k1 * k1
                k4 = k2 * k2
                k8 = k4 * k4
                k16 = k8 * k8
                total += (k1 + k2 + k4 + k8 + k16) * weights[column]
                slope = (
                    k1 + np.float32(2) * k2 + np.float32(4) * k4 + np.float32(8) * k8 + np.float32(16) * k16
                )
                products[row, column] = slope = slope * weight * weights[column]
                sums[column] += slope
                slope_total += slope
            term += (1 + is_mirrored) * weight * total
            sums[row] += is_mirrored * slope_total
    return term
