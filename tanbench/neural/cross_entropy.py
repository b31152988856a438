"""The cross-entropy of a batch, with its gradient."""

from typing import Any

import numpy as np

from tanbench.neural.kernels import LOG2_E, compile_kernel, compute_exp2
from tanbench.neural.operations import to_array

_NO_WEIGHTS = np.empty(0, np.float32)


def compute_cross_entropy(logits: Any, labels: Any, weights: Any = None) -> tuple[Any, Any]:
    """Return the mean cross-entropy of `logits` for `labels`, times `weights` per row, and its gradient.

    For an array or a CPU tensor, they are a float and an array. On a GPU, they are tensors.
    """
    if type(logits) is np.ndarray or logits.is_cpu:
        return _compute_on_cpu(
            to_array(logits), to_array(labels), _NO_WEIGHTS if weights is None else weights
        )
    log_probabilities, indices = logits.log_softmax(1), labels[:, None]
    losses = log_probabilities.gather(1, indices)
    gradient = log_probabilities.exp_().scatter_(1, indices, losses.expm1())
    if weights is not None:
        losses *= weights[:, None]
        gradient *= weights[:, None]
    return losses.sum().div_(-len(labels)), gradient.div_(len(labels))


@compile_kernel
def _compute_on_cpu(logits: Any, labels: Any, weights: Any) -> Any:
    (row_count, class_count), loss = logits.shape, 0.0
    if len(labels) != row_count or len(weights) not in (0, row_count):
        raise ValueError("the logits, labels and weights differ in length")
    # Class-major, so that the exponentials vectorise along the rows.
    values, maxima = np.empty((class_count, row_count), np.float32), np.empty(row_count, np.float32)
    for row in range(row_count):
        if not 0 <= labels[row] < class_count:
            raise IndexError("a label is not the index of a logit")
        maxima[row] = -np.inf
    for column in range(class_count):
        for row in range(row_count):
            values[column, row] = value = logits[row, column]
            maxima[row] = value if value > maxima[row] else maxima[row]
    others = np.zeros(row_count, np.float32)
    for column in range(class_count):
        for row in range(row_count):
            values[column, row] = value = compute_exp2((values[column, row] - maxima[row]) * LOG2_E)
            others[row] += np.float32(0) if column == labels[row] else value
    gradient = np.empty((row_count, class_count), np.float32)
    for row in range(row_count):
        label, weight = np.uint64(labels[row]), weights[row] if len(weights) else np.float32(1)
        total = others[row] + values[label, row]
        loss += weight * (np.log(total) - (logits[row, label] - maxima[row]))
        factor = weight / (total * np.float32(row_count))
        for column in range(class_count):
            gradient[row, column] = values[column, row] * factor
        # The probability minus 1, without cancellation.
        gradient[row, label] = -others[row] * factor
    return loss / row_count, gradient
