"""Maximum mean discrepancy between the embeddings (Jin, equation 3 and Table A2).

MMD^2 = mean K(s, s') + mean K(t, t') - 2 mean K(s, t), where K sums five RBF kernels exp(-d^2 / b). The
bandwidths b are a factor of 2 apart, centred on the batch's mean squared distance, and are held constant
in the gradient.
"""

import math
from typing import TYPE_CHECKING, Any

from tanbench.api import AdapterSpec
from tanbench.neural import ClosedFormPenalty, Schedule
from tanbench_builtin.adapters._warmup import WarmupParams, validate_warmup

if TYPE_CHECKING:
    from torch import Tensor

#: The CPU computes the kernel matrix in strips of this many rows, which fit in its cache.
_STRIP_ROWS = 128


def _apply_kernels(products: Tensor, half_norms: Tensor, weights: Tensor, scale: Tensor, sums: Tensor) -> Any:
    """Return the part of the squared MMD in `products`, a strip of dot products that starts on the diagonal.

    Each product is replaced by the derivative of its kernels with respect to the widest one's exponent, times
    the `weights` of its row and column. That exponent, in base 2, is `scale` x (product - both `half_norms`).
    `sums` accumulates the derivatives by column. Elements right of the diagonal block count for their mirror
    images too. On a GPU, the strip is the whole matrix.
    """
    if products.is_cpu:
        from tanbench_builtin.adapters._mmd_kernel import apply_kernels

        return apply_kernels(*(array.numpy()[()] for array in (products, half_norms, weights, scale, sums)))
    kernel = products.sub_(half_norms).sub_(half_norms[:, None]).mul_(scale).clamp(max=0).exp2_()
    total = kernel.clone()
    products.copy_(kernel)
    for power in (2, 4, 8, 16):
        total += kernel.square_()
        products.add_(kernel, alpha=power)
    sums += products.mul_(weights).mul_(weights[:, None]).sum(0)
    return weights @ total @ weights


class MmdPenalty(ClosedFormPenalty):
    """The squared MMD on the schedule in `params`."""

    def __init__(self, params: WarmupParams) -> None:
        self._params = params

    def compute_coefficient(self, schedule: Schedule) -> float:
        """Return the coefficient at `schedule`, which rises linearly after the warm-up."""
        return self._params.weight * schedule.progress(self._params.warmup)

    def compute_gradient(self, embeddings: Tensor, coefficient: float | Tensor) -> tuple[Tensor, Tensor]:
        """Return `coefficient` times the squared MMD of `embeddings`, and its gradient.

        One exponential gives the widest kernel, and each squaring gives the next.
        """
        z, count = embeddings - embeddings.mean(0), len(embeddings)
        half_norms = z.square().sum(1).div_(2)
        # Four times the mean squared distance between distinct rows.
        max_bandwidth = (half_norms.sum() * (16 / (count - 1))).clamp_(min=1e-20)
        scale = 2 / math.log(2) / max_bandwidth
        weights = z.new_full((count,), 2 / count)
        weights[count // 2 :] *= -1
        term, sums, gradient = z.new_zeros(()), z.new_zeros(count), z.new_zeros(z.shape)
        strip_rows = _STRIP_ROWS if z.is_cpu else count
        for start in range(0, count, strip_rows):
            end = start + strip_rows
            rows, columns = z[start:end], z[start:]
            slopes = rows @ columns.T
            term += _apply_kernels(slopes, half_norms[start:], weights[start:], scale, sums[start:])
            gradient[start:end].addmm_(slopes, columns)
            if end < count:
                gradient[end:].addmm_(slopes[:, strip_rows:].T, rows)
        gradient.addcmul_(sums[:, None], z, value=-1).mul_(4 * coefficient / max_bandwidth)
        return coefficient * term, gradient


SPECS = [
    AdapterSpec(
        name="mmd",
        summary="Penalises the maximum mean discrepancy between the embeddings",
        citation="Long et al., ICML 2015; kernels and schedule from Jin, Sensors 26(4) 1184, 2026",
        version="2",
        params=WarmupParams,
        validate=validate_warmup,
        penalty=lambda params, _width: MmdPenalty(params),
    )
]
