"""Where labelling stands: the counts, whether to stop, and what the audit shows."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tanbench.api import Floats, Mask
from tanbench.labelling.audit import AuditResult, Rate, evaluate_latest_audit
from tanbench.labelling.pool import Pool
from tanbench.labelling.records import Labels
from tanbench.labelling.selection import compute_pool_alerts
from tanbench.labelling.training import (
    compute_training_key,
    extract_features,
    gather_fields,
    get_mapper_entry,
    train_detector,
)
from tanbench.registry import Registry
from tanbench.report.tables import format_count

#: The detector is compared with those that lack this many of the latest labels.
_LOOKBACK_COUNTS = (20, 40)
#: Labelling can stop once Cohen's kappa with each of them reaches this (Bloodgood and Vijay-Shanker, 2009).
MIN_AGREEMENT = 0.99
_RATE_TITLES = {"precision": "Precision", "recall": "Recall", "fpr": "FPR", "prevalence": "Attack share"}


@dataclass(frozen=True)
class Status:
    """The state of a workspace's labels. `str()` gives the text of `tanbench label status`."""

    #: The answers for flows that a strategy selected: attack, benign and skip.
    counts: Counter[str]
    #: The number of labelled flows whose features equal those of a flow with the other label.
    ambiguous_count: int
    #: The fraction of the log on which the detector alerts. None without a detector, or without the log.
    alert_rate: float | None
    #: The lowest agreement with the earlier detectors. None until they all exist.
    agreement: float | None
    audit: AuditResult | None
    #: False if the audit measured a detector with other labels.
    is_audit_current: bool

    @property
    def has_detector(self) -> bool:
        """Whether both classes are labelled."""
        return bool(self.counts["attack"] and self.counts["benign"])

    @property
    def can_stop(self) -> bool:
        """Whether the latest labels have hardly changed the alerts."""
        return self.agreement is not None and self.agreement >= MIN_AGREEMENT

    def __str__(self) -> str:
        counts = self.counts
        if not counts and not self.audit:
            return "No labels yet. Start with: tanbench label next DATASET PATH --out batch.csv"
        lines = [f"Labels: {counts['attack']} attack, {counts['benign']} benign, {counts['skip']} skipped."]
        if self.ambiguous_count:
            lines.append(
                f"Conflict: {self.ambiguous_count} labelled flows have the same features as one with "
                "the other "
                "label. The detector cannot tell them apart."
            )
        return "\n".join([*lines, *self._describe_detector(), *self._describe_audit()])

    def _describe_detector(self) -> list[str]:
        if not self.has_detector:
            lines = ["No detector yet: it needs both an attack and a benign flow. Keep labelling."]
            if self.counts["benign"]:
                lines.append(
                    "Only benign answers so far. That shows that the commonest kinds of traffic are "
                    "benign. It "
                    "does not show that the log is clean: a rare attack, or one that resembles "
                    "normal traffic, "
                    "may not have been selected."
                )
            return lines
        if self.alert_rate is None:
            return ["The log has moved, so whether to stop is unknown. Run `label next` on its new path."]
        lookback = f"the last {max(_LOOKBACK_COUNTS)} labels"
        if self.agreement is None:
            advice = f"Keep labelling: there was no detector before {lookback} to compare with."
        elif self.can_stop:
            advice = f"You can stop: {lookback} hardly changed the alerts (agreement {self.agreement:.3f})."
        else:
            advice = (
                f"Keep labelling: {lookback} still changed the alerts "
                f"(agreement {self.agreement:.3f}, under {MIN_AGREEMENT})."
            )
        return [f"The detector `my-labels` alerts on {self.alert_rate:.2%} of the log.", advice]

    def _describe_audit(self) -> list[str]:
        command = "`tanbench label next ... --audit`"
        if (result := self.audit) is None:
            subject = "Precision and recall are" if self.has_detector else "The share of attacks is"
            return [
                f"{subject} unknown, since selected flows are not a random sample. For one, run {command}."
            ]
        lines = [f"Audit of {format_count(result.labelled_count, 'random flow')}, with 95% intervals:"]
        lines += [
            f"  {title:<13}{format_rate(result.rates[name])}"
            for name, title in _RATE_TITLES.items()
            if name in result.rates
        ]
        if result.unlabelled_count:
            lines.append(f"{result.unlabelled_count} more have no label, which widens the intervals.")
        if self.has_detector and not self.is_audit_current:
            lines.append(
                f"It was drawn at {format_count(result.audit.training_count, 'label')}, and does not "
                "measure the "
                f"current detector. Run {command} again: earlier answers count where they can."
            )
        return lines


def format_rate(rate: Rate) -> str:
    """Return `rate` with its interval."""
    value = "unknown" if rate.value is None else f"{rate.value:.3f}"
    return f"{value} ({rate.low:.3f} to {rate.high:.3f})"


def compute_agreement(first: Mask, second: Mask, weights: Floats) -> float:
    """Return Cohen's kappa between the alerts `first` and `second` on flows with `weights`."""
    first_rate, second_rate, disagreement = (
        np.average(mask, weights=weights) for mask in (first, second, first != second)
    )
    by_chance = first_rate * (1 - second_rate) + second_rate * (1 - first_rate)
    return float(1 - disagreement / by_chance) if by_chance else 1.0


def _count_ambiguous_flows(labels: Labels, registry: Registry) -> int:
    if not (keys := labels.list_training_keys()):
        return 0
    fields = gather_fields(labels, keys)
    vectors = [row.tobytes() for row in extract_features(fields, get_mapper_entry(fields), registry)[1]]
    class_counts = Counter(
        vector for vector, _ in set(zip(vectors, map(labels.answers.get, keys), strict=True))
    )
    return sum(class_counts[vector] > 1 for vector in vectors)


def compute_status(labels: Labels, pool: Pool | None, registry: Registry) -> Status:
    """Return the status of `labels` on `pool`, or None if the log is gone. `registry` has the plugins."""
    alert_rate = agreement = None
    if pool is not None and (detector := train_detector(labels, registry)):
        alerts, label_count = compute_pool_alerts(detector, pool, registry), len(labels.list_training_keys())
        alert_rate = float(np.average(alerts, weights=pool.weights))
        earlier = [
            train_detector(labels, registry, max(label_count - count, 0)) for count in _LOOKBACK_COUNTS
        ]
        if all(earlier):
            agreement = min(
                compute_agreement(alerts, compute_pool_alerts(other, pool, registry), pool.weights)
                for other in earlier
            )
    audit = evaluate_latest_audit(labels)
    return Status(
        Counter(labels.answers[key] for key in labels.list_query_keys()),
        _count_ambiguous_flows(labels, registry),
        alert_rate,
        agreement,
        audit,
        is_audit_current=audit is not None and audit.audit.training_key == compute_training_key(labels),
    )
