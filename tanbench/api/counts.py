"""Metrics from counts. Leading axes are batches, so one formula serves a cell, its jackknife and a bootstrap.

An undefined metric is NaN here, and NULL once stored.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tanbench.api.data import Floats, Integers, Mask
from tanbench.api.estimators import sigmoid

RANKING_METRICS = ("roc_auc", "average_precision", "tpr_at_1pct_fpr")
CONFUSION_COUNTS = ("tn", "fp", "fn", "tp")
#: The number of contiguous blocks of test rows in the jackknife.
BLOCK_COUNT = 20
ECE_BINS = 10
#: The false-positive rate of `tpr_at_1pct_fpr`, and the default of the threshold rule `source-fpr`.
LOW_FPR = 0.01


def _divide_or_nan(numerator: Any, denominator: Any, *, where: Any = None) -> Floats:
    is_defined = denominator > 0 if where is None else (denominator > 0) & where
    return numerator / np.where(is_defined, denominator, np.nan)


def compute_alerts(scores: Floats, threshold: float) -> Mask:
    """Return which of `scores` are at least `threshold`."""
    return scores >= threshold


def compute_max_alert_count(rate: float, row_count: Any) -> Any:
    """Return the largest number of rows out of `row_count` that does not exceed `rate`."""
    return np.floor(rate * row_count * (1 + 1e-12))


def count_confusion(y: Integers, alerts: Mask, block: Integers | int = 0, block_count: int = 1) -> Integers:
    """Return tn, fp, fn and tp of `alerts` against `y`, for each of `block_count` values of `block`."""
    slots = 4 * block + 2 * y.astype(np.intp) + alerts
    return np.bincount(slots, minlength=4 * block_count).reshape(block_count, 4)


def compute_threshold_metrics(counts: ArrayLike) -> dict[str, Floats]:
    """Return the metrics of `counts`, whose last axis holds tn, fp, fn and tp."""
    tn, fp, fn, tp = np.moveaxis(np.asarray(counts, np.float64), -1, 0)
    attack_f1 = _divide_or_nan(2 * tp, 2 * tp + fp + fn, where=tp + fn > 0)
    benign_f1 = _divide_or_nan(2 * tn, 2 * tn + fp + fn, where=tn + fp > 0)
    return {
        "accuracy": _divide_or_nan(tp + tn, tn + fp + fn + tp),
        "precision": _divide_or_nan(tp, tp + fp),
        "recall": _divide_or_nan(tp, tp + fn),
        "f1": attack_f1,
        "f1_macro": (attack_f1 + benign_f1) / 2,
        "mcc": _divide_or_nan(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
        "fpr": _divide_or_nan(fp, fp + tn),
        "prevalence": _divide_or_nan(tp + fn, tn + fp + fn + tp),
    }


def compute_ranking_metrics(
    benign: Any, attack: Any, names: tuple[str, ...] = RANKING_METRICS, max_fpr: float = LOW_FPR
) -> dict[str, Floats]:
    """Return the metrics in `names`. `max_fpr` is the rate that `tpr_at_1pct_fpr` is computed at.

    The last axis of `benign` and `attack` counts rows per level of score, highest first.
    """
    fp, tp = np.cumsum(benign, axis=-1, dtype=np.float64), np.cumsum(attack, axis=-1, dtype=np.float64)
    negatives, positives = fp[..., -1], tp[..., -1]
    metrics = {}
    if "roc_auc" in names:
        metrics["roc_auc"] = _divide_or_nan((benign * (tp - attack / 2)).sum(axis=-1), negatives * positives)
    if "average_precision" in names:
        precision_sum = (attack * (tp / np.maximum(tp + fp, 1))).sum(axis=-1)
        metrics["average_precision"] = _divide_or_nan(precision_sum, positives, where=negatives > 0)
    if "tpr_at_1pct_fpr" in names:
        within_rate = fp <= compute_max_alert_count(max_fpr, negatives)[..., None]
        best_tp = (tp * within_rate).max(axis=-1)
        metrics["tpr_at_1pct_fpr"] = _divide_or_nan(best_tp, positives, where=negatives > 0)
    return metrics


@dataclass(frozen=True)
class RankedScores:
    """Scores sorted once, for every ranking metric and every resampling of the rows."""

    #: Distinct scores, ascending, and their row counts by class.
    values: Floats
    benign: Integers
    attack: Integers
    #: Each row's slot: twice its level, highest first, plus its label.
    slot: Integers
    level_count: int

    @classmethod
    def from_scores(cls, scores: Floats, y: Integers) -> RankedScores:
        """Sort `scores`, whose labels are `y`."""
        values, group = np.unique(scores, return_inverse=True)
        benign, attack = np.bincount(2 * group + y, minlength=2 * len(values)).reshape(-1, 2).T
        # Consecutive scores without an attack form one level: no metric distinguishes them.
        level = np.cumsum(np.append(0, (attack[1:] > 0) | (attack[:-1] > 0)))
        return cls(values, benign, attack, 2 * (level[-1] - level)[group] + y, int(level[-1]) + 1)

    def count_slots(self, rows: Any = slice(None)) -> Integers:
        """Return the number of `rows` in each slot."""
        return np.bincount(self.slot[rows], minlength=2 * self.level_count)

    def compute_metrics(
        self, names: tuple[str, ...] = RANKING_METRICS, rows: Any = slice(None), max_fpr: float = LOW_FPR
    ) -> dict[str, Floats]:
        """Return the metrics in `names` on `rows`. `max_fpr` is as in `compute_ranking_metrics`."""
        counts = self.count_slots(rows)
        return compute_ranking_metrics(counts[0::2], counts[1::2], names, max_fpr)

    def compute_jackknife(self, edges: Integers) -> dict[str, Floats]:
        """Return each metric without each block of rows in turn. Block `i` is `edges[i]:edges[i + 1]`."""
        total = self.count_slots()
        batch_size, batches = max(1, 50_000 // self.level_count), []
        for start in range(0, len(edges) - 1, batch_size):
            bounds = edges[start : start + batch_size + 1]
            offsets = np.arange(len(bounds) - 1) * len(total)
            slots = self.slot[bounds[0] : bounds[-1]] + np.repeat(offsets, np.diff(bounds))
            counts = total - np.bincount(slots, minlength=len(offsets) * len(total)).reshape(-1, len(total))
            batches.append(compute_ranking_metrics(counts[:, 0::2], counts[:, 1::2]))
        return {name: np.concatenate([batch[name] for batch in batches]) for name in RANKING_METRICS}


def compute_calibration_gaps(
    scores: Floats, y: Integers, block: Integers | int = 0, block_count: int = 1
) -> Floats:
    """Return the attacks in `y` minus the probabilities of `scores`, summed by probability bin.

    The first axis is for the `block_count` values of `block`.
    """
    probability = sigmoid(scores)
    # Rounded, so that a forest's 0.3 stays in its bin after conversion to log-odds and back.
    bins = np.minimum(np.round(probability * ECE_BINS, 9).astype(np.intp), ECE_BINS - 1)
    gaps: Any = np.bincount(ECE_BINS * block + bins, y - probability, ECE_BINS * block_count)
    return gaps.reshape(block_count, ECE_BINS)


def compute_ece(gaps: Floats, row_count: Any) -> Floats:
    """Return the expected calibration error of `row_count` rows, from their calibration `gaps`."""
    return _divide_or_nan(np.abs(gaps).sum(axis=-1), np.asarray(row_count))
