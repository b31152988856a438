"""Runs an evaluation. Test labels are read here and in `measurement`, after every choice has been made."""

import hashlib
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tanbench.api import Checkpoint, Floats, Integers
from tanbench.api.counts import CONFUSION_COUNTS, RankedScores, compute_alerts, count_confusion
from tanbench.protocol.alert_rate import compute_alerts_per_day
from tanbench.protocol.blocks import get_blocks
from tanbench.protocol.families import count_class_confusion
from tanbench.protocol.measurement import (
    add_predicted_classes,
    compute_standard_metrics,
    count_family_alerts,
    load_predictions,
)
from tanbench.protocol.model_selection import select_checkpoint
from tanbench.protocol.outcomes import Measures, OperatingPoint, to_optional_float
from tanbench.protocol.prediction import FittedModel, Scorer, SourcePoint
from tanbench.protocol.preprocessing import gather_column, iterate_feature_chunks
from tanbench.protocol.steps import EvaluationStep, FitStep
from tanbench.protocol.thresholds import compute_threshold_at_rate
from tanbench.protocol.training import create_source_point, create_validation_scorer
from tanbench.registry import Registry


@dataclass(frozen=True)
class Outcome:
    """What an evaluation measured, with the test samples and their scores."""

    measures: Measures
    rows: Integers
    scores: Floats


@dataclass
class EvaluationCache:
    """What one job's evaluations compute from source rows. A fit may have an evaluation per capture."""

    values: dict[Hashable, Any] = field(default_factory=dict)

    def get_or_compute[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the value of `key`, and call `compute` for it on first use."""
        if key not in self.values:
            self.values[key] = compute()
        return cast(Value, self.values[key])


def run_evaluation(
    step: EvaluationStep, models: Sequence[FittedModel], registry: Registry, cache: EvaluationCache
) -> Outcome:
    """Run `step` on `models`, the results of its fits, with the plugins of `registry` and a job's `cache`."""
    if loop := step.fits[0].query_loop:
        fit_index, checkpoint_index = 0, loop.queries.budgets.index(step.label_count)
    else:
        fit_index, checkpoint_index = cache.get_or_compute(
            ("selection", *step.selection.key, *(fit.key for fit in step.fits)),
            lambda: select_checkpoint(step.selection, step.fits[0], models, registry),
        )
    fit, model = step.fits[fit_index], models[fit_index]
    checkpoint, samples = model.checkpoints[checkpoint_index], step.test.samples
    rows = samples.sort_by_time(step.test.rows())
    x = samples.column("x").take(rows, axis=0)

    # Scored together, so that a row equal to the one that sets the threshold gets exactly its score.
    calibration = list(iterate_feature_chunks([step.calibration] if step.calibration else []))
    start_time = time.perf_counter()
    scorer = Scorer(np.concatenate([x, *calibration]), model.scaler)
    all_scores = scorer(checkpoint, "target")
    scoring_seconds = (time.perf_counter() - start_time) * len(rows) / len(all_scores)
    scorer.check_batch_independence(checkpoint, "target", all_scores)
    scores, calibration_scores = np.split(all_scores, [len(rows)])

    source_points = model.points[checkpoint_index] | cache.get_or_compute(
        ("source point", fit.key, checkpoint_index, step.threshold.label),
        lambda: _fit_custom_source_point(step, fit, model, checkpoint),
    )
    thresholds = {"fixed": 0.0} | {rule: point.threshold for rule, point in source_points.items()}
    if step.calibration:
        thresholds[step.threshold.label] = compute_threshold_at_rate(
            calibration_scores, step.threshold.alert_rate
        )
    threshold = thresholds.get(step.threshold.label)
    if threshold is None and fit.validation:
        raise ValueError(f"the threshold {step.threshold.label} needs both classes in source validation")

    predictions = load_predictions(step, rows, scores, threshold, registry)
    is_labelled = samples.info.labelled
    known_counts = CONFUSION_COUNTS if is_labelled else CONFUSION_COUNTS[:2] if step.assume_benign else ()
    unused_count = loop.queries.budgets[-1] - (step.label_count or 0) if loop else 0
    queried_samples = list(model.queried_samples[: len(model.queried_samples) - unused_count])
    measures: dict[str, Any] = {
        "fit": fit.key,
        "checkpoint": checkpoint_index,
        "selected_epoch": checkpoint.epoch,
        "adapted": checkpoint.adapted,
        "scores_hash": hashlib.sha256(scores.tobytes()).hexdigest()[:12],
        "scoring_seconds": round(scoring_seconds, 6),
        "n_train": sum(map(len, fit.labelled)) + len(queried_samples),
        "labels_used": len(queried_samples) + len(fit.budget or ()),
        "n_test": len(rows),
        "seen_share": _compute_seen_fraction(fit, queried_samples, samples.column("vector")[rows], cache),
        "threshold": threshold,
        "operating_points": [
            _create_operating_point(
                rule, thresholds.get(rule), scores, predictions.y, known_counts, source_points
            )
            for rule in dict.fromkeys(("fixed", "source-f1", "source-fpr", step.threshold.label))
        ],
        **{
            name: to_optional_float(checkpoint.records.get(name)) for name in ("source_roc_auc", "source_ece")
        },
    }
    if threshold is not None:
        measures["alert_rate"] = float(predictions.alerts.mean())
        measures["alerts_per_day"] = compute_alerts_per_day(step.test, predictions.y, predictions.alerts)
        measures["families"] = count_family_alerts(predictions) if is_labelled else None
    if known_counts:
        metrics = compute_standard_metrics(predictions, get_blocks(step.test, rows))
        measures |= metrics if is_labelled else {name: metrics.get(name) for name in ("tn", "fp", "fpr")}
    if fit.is_multiclass and is_labelled:
        classes = add_predicted_classes(predictions, samples, rows, model, checkpoint_index)
        assert classes.true_class and classes.predicted_class
        measures["confusion"] = count_class_confusion(classes.true_class, classes.predicted_class)
    has_choice = not loop and sum(len(model.checkpoints) for model in models) > 1
    if step.oracle and has_choice and measures.get("roc_auc") is not None:
        test_scorer = Scorer(x, model.scaler) if calibration else scorer
        measures |= _evaluate_oracle(step, models, test_scorer, predictions.y, measures["roc_auc"])
    return Outcome(cast(Measures, measures), rows, scores)


def _fit_custom_source_point(
    step: EvaluationStep, fit: FitStep, model: FittedModel, checkpoint: Checkpoint
) -> dict[str, SourcePoint]:
    """Return the point of `source-fpr` at another rate than the one that every fit stores."""
    rule = step.threshold
    if rule.name != "source-fpr" or rule.label == rule.name or rule.name not in model.points[0]:
        return {}
    scorer, y = create_validation_scorer(fit.validation, model.scaler)
    scores = scorer(checkpoint, "source")
    return {rule.label: create_source_point(scores, y, compute_threshold_at_rate(scores[y == 0], rule.fpr))}


def _compute_seen_fraction(
    fit: FitStep, queried_samples: list[int], test_vectors: NDArray[np.uint64], cache: EvaluationCache
) -> float:
    test_vectors, is_seen = np.sort(test_vectors), np.zeros(len(test_vectors), bool)
    if any(map(len, fit.labelled)):
        seen = cache.get_or_compute(
            ("training vectors", *(subset.key for subset in fit.labelled)),
            lambda: np.sort(gather_column(fit.labelled, "vector")),
        )
        is_seen = seen.take(np.searchsorted(seen, test_vectors), mode="clip") == test_vectors
    if fit.query_loop:
        is_seen |= np.isin(test_vectors, fit.query_loop.pool.samples.column("vector")[queried_samples])
    return np.count_nonzero(is_seen) / len(is_seen)


def _create_operating_point(
    rule: str,
    threshold: float | None,
    scores: Floats,
    y: Integers,
    known_counts: Sequence[str],
    source_points: Mapping[str, SourcePoint],
) -> OperatingPoint:
    point: dict[str, Any] = {"rule": rule, "threshold": threshold}
    if threshold is not None:
        counts = count_confusion(y, compute_alerts(scores, threshold))[0].tolist()
        point |= {"alerts": counts[1] + counts[3], **dict(zip(known_counts, counts, strict=False))}
    if rule in source_points:
        source_counts = zip(CONFUSION_COUNTS, source_points[rule].counts, strict=True)
        point |= {f"source_{name}": count for name, count in source_counts}
    return cast(OperatingPoint, point)


def _evaluate_oracle(
    step: EvaluationStep, models: Sequence[FittedModel], scorer: Scorer, y: Integers, selected_roc_auc: float
) -> dict[str, Any]:
    epochs: list[dict[str, Any]] = []
    for fit, model in zip(step.fits, models, strict=True):
        for checkpoint in model.checkpoints:
            ranked = RankedScores.from_scores(scorer(checkpoint, "target"), y)
            metrics = ranked.compute_metrics(("roc_auc", "average_precision"))
            epochs.append(
                {"fit": fit.key, "epoch": checkpoint.epoch, **{k: float(v) for k, v in metrics.items()}}
            )
    best = max(epochs, key=lambda epoch: epoch["roc_auc"])
    return {
        "target_epochs": epochs,
        "oracle_epoch": best["epoch"],
        "oracle_roc_auc": best["roc_auc"],
        "regret": best["roc_auc"] - selected_roc_auc,
    }
