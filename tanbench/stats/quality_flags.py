"""Conditions that a reader must know before trusting a figure."""

from dataclasses import dataclass

import numpy as np

from tanbench.api import Floats, Integers, Mask
from tanbench.protocol.tasks import SMALL_CLASS
from tanbench.stats.ranking_groups import RankingGroup
from tanbench.stats.significance import compute_mean


@dataclass(frozen=True)
class Flag:
    """A condition, and where in a group it holds."""

    name: str
    meaning: str
    #: (method, task)
    raised: Mask
    #: True if it comes from the data, and so holds for every method alike.
    of_task: bool = False
    #: By method, for a condition of single cells.
    cell_counts: Integers | None = None


def compute_flags(group: RankingGroup) -> list[Flag]:
    """Return the flags that are raised anywhere in `group`."""

    def average_seeds(column: str) -> Floats:
        return compute_mean(group.get_values(column))

    def holds_for_most_seeds(condition: Mask) -> Mask:
        return compute_mean(np.where(group.ok, condition, np.nan)) >= 0.5

    rate, fpr, recall = (group.get_values(column) for column in ("alert_rate", "fpr", "recall"))
    smaller = np.minimum(average_seeds("tp") + average_seeds("fn"), average_seeds("tn") + average_seeds("fp"))
    all_attack = holds_for_most_seeds((rate >= 0.99) & ~(fpr < 0.9))
    is_unadapted = group.get_values("unadapted") > 0
    flags = [
        Flag("all attack", "at least 99% of test rows alert", all_attack),
        Flag(
            "FPR near 1", "at least 90% of benign rows alert", holds_for_most_seeds(fpr >= 0.9) & ~all_attack
        ),
        Flag("all benign", "at most 1% of attacks alert", holds_for_most_seeds(recall <= 0.01)),
        Flag("below chance", "ROC-AUC is under 0.5", average_seeds("roc_auc") < 0.5),
        Flag(
            "weak on source",
            "ROC-AUC on source validation is under 0.7",
            average_seeds("source_roc_auc") < 0.7,
        ),
        Flag(
            "seen in training",
            "over half the test rows also occur in training",
            average_seeds("seen_share") > 0.5,
        ),
        Flag(
            "unadapted",
            "the selected model is from before the adapter acted, or has its control's scores",
            is_unadapted.any(axis=-1),
            cell_counts=is_unadapted.sum(axis=(1, 2)),
        ),
        Flag(
            "tiny class",
            f"a class has under {SMALL_CLASS} test rows",
            (smaller > 0) & (smaller < SMALL_CLASS),
            of_task=True,
        ),
        Flag(
            "one class",
            "the test rows are all of one class, so ranking metrics are undefined",
            smaller == 0,
            of_task=True,
        ),
    ]
    return [flag for flag in flags if flag.raised.any()]
