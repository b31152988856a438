"""Target error rates under each threshold rule (Jin, Tables 12 and A1, Figures 10 and A1 to A3)."""

from typing import Any

import numpy as np
from matplotlib.patches import Rectangle

from tanbench.api import Floats, Integers
from tanbench.api.counts import (
    CONFUSION_COUNTS,
    RankedScores,
    compute_alerts,
    compute_threshold_metrics,
    count_confusion,
)
from tanbench.diagnostics.context import CLASS_NAMES, DiagnosisContext
from tanbench.diagnostics.panel_builder import PanelBuilder
from tanbench.diagnostics.results import PanelUnavailableError, format_percent
from tanbench.protocol.tasks import SMALL_CLASS
from tanbench.protocol.thresholds import compute_best_f1_threshold
from tanbench.report.plotting import MUTED, PALETTE
from tanbench.report.tables import UNDEFINED, format_number

#: The scopes of the study's threshold and of the refitted one, on the half of the test rows that is held out.
CURRENT_SCOPE, REFITTED_SCOPE = "current, held-out half", "refitted, held-out half"


def _get_operating_points(row: Any) -> dict[str, Any]:
    return {point["rule"]: point for point in row["operating_points"] if point["threshold"] is not None}


def _get_confusion_counts(point: Any, prefix: str = "") -> list[int]:
    return [point[prefix + name] or 0 for name in CONFUSION_COUNTS]


def _format_rate(value: Any) -> str:
    return UNDEFINED if np.isnan(value) else format_percent(float(value))


def build_thresholds_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` the error rates and confusion matrix of each threshold rule in `context`."""
    context.require_threshold()
    row, points = context.row, _get_operating_points(context.row)
    builder.panel.uses_target_labels = context.labelled
    rule = row["threshold_rule"]
    test_row_count = row["n_test"]
    builder.add_text(f"All {test_row_count:,} test rows. The study's rule is {rule}.")
    if not context.labelled:
        benign_note = " Its rows are assumed benign." * context.has_classes
        builder.add_skip_reason(
            f"The target has no labels, so there is no confusion matrix and no F1.{benign_note}"
        )
    best_f1 = (
        _measure_best_f1(context, builder) if context.labelled and all(context.target.class_counts) else None
    )
    table_rows, values_by_rule = [], {}
    for name, point in points.items():
        source_metrics, target_metrics = (
            compute_threshold_metrics(_get_confusion_counts(point, prefix)) for prefix in ("source_", "")
        )
        values_by_rule[name] = values = {
            "alert_rate": point["alerts"] / test_row_count,
            "source_fpr": source_metrics["fpr"],
            "fpr": target_metrics["fpr"],
            "recall": target_metrics["recall"],
            "source_f1": source_metrics["f1"],
            "f1": target_metrics["f1"],
            "f1_drop": source_metrics["f1"] - target_metrics["f1"],
            "f1_lost": np.nan if best_f1 is None else best_f1 - _compute_f1(context, point["threshold"]),
        }
        for measure, value in values.items():
            on_source = measure.startswith("source_")
            row_count = len(context.target_scores.y) if measure == "f1_lost" else test_row_count
            row_count = sum(_get_confusion_counts(point, "source_")) if on_source else row_count
            builder.add_measurement(
                measure, value, name, samples=row_count, uses_labels=not on_source and measure != "alert_rate"
            )
        texts = [
            format_number(float(value), "z.3f") if "f1" in key else _format_rate(value)
            for key, value in values.items()
        ]
        table_rows.append([name, f"{point['threshold']:.3g}", *texts])
    columns = ["Alerts", "Source FPR", "Target FPR", "Target recall", "Source F1", "Target F1", "F1 drop"]
    notes = ["F1 drop is source F1 minus target F1."]
    if best_f1 is not None:
        all_alerts_f1 = float(
            compute_threshold_metrics([0, context.target.class_counts[0], 0, context.target.class_counts[1]])[
                "f1"
            ]
        )
        notes.append(
            f"F1 lost is the distance to the best threshold in hindsight, which has F1 {best_f1:.3f} on "
            f"{len(context.target_scores.y):,} test rows. Flagging every row has {all_alerts_f1:.3f}."
        )
        # Report the best threshold only if it is clearly better than flagging every row.
        if (f1_lost := values_by_rule[rule]["f1_lost"]) >= 0.1 and best_f1 - all_alerts_f1 >= min(
            0.05, (1 - all_alerts_f1) / 4
        ):
            builder.add_finding(
                70,
                f"The {rule} threshold loses {f1_lost:.2f} of attack F1: the best one gives {best_f1:.2f}.",
            )
    builder.add_table(["Rule", "Threshold", *columns, "F1 lost"], table_rows, *notes)
    if context.labelled and min(np.bincount(context.target_scores.y, minlength=2)) >= SMALL_CLASS:
        _add_refitted_threshold(context, builder)
    for number, (name, point) in enumerate(points.items() if context.labelled else (), 1):
        _draw_confusion_matrix(
            builder,
            f"confusion-{number}-{name.split()[0]}",
            name,
            np.reshape(_get_confusion_counts(point), (2, 2)),
        )
    _add_rates_finding(context, builder, values_by_rule[rule])


def _compute_f1(context: DiagnosisContext, threshold: float) -> float:
    return float(
        compute_threshold_metrics(
            count_confusion(context.target_scores.y, compute_alerts(context.target_scores.scores, threshold))[
                0
            ]
        )["f1"]
    )


def _measure_best_f1(context: DiagnosisContext, builder: PanelBuilder) -> float:
    ranked = RankedScores.from_scores(context.target_scores.scores, context.target_scores.y)
    best = _compute_f1(context, compute_best_f1_threshold(ranked.values, ranked.benign, ranked.attack))
    builder.add_measurement("f1", best, "best in hindsight", samples=len(context.target_scores.y))
    return best


def round_threshold(threshold: float, scores: Floats) -> float:
    """Return `threshold` with the fewest significant digits that give the same alerts on `scores`."""
    low = scores[scores < threshold].max(initial=-np.inf)
    high = scores[scores >= threshold].min(initial=np.inf)
    candidates = (float(f"{threshold:.{digits}g}") for digits in range(2, 18))
    return next(candidate for candidate in candidates if low < candidate <= high)


def split_in_halves(y: Integers, rng: np.random.Generator) -> tuple[Integers, Integers]:
    """Return the indices of two disjoint halves of `y`, stratified by class and drawn with `rng`."""
    indices = np.concatenate([rng.permutation(np.flatnonzero(y == label)) for label in (0, 1)])
    return indices[::2], indices[1::2]


def _add_refitted_threshold(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Fit the best-F1 threshold on half of the test rows, and measure it on the other half."""
    scores, y = context.target_scores.scores, context.target_scores.y
    fitting, held_out = split_in_halves(y, context.create_rng("threshold"))
    ranked = RankedScores.from_scores(scores[fitting], y[fitting])
    best = compute_best_f1_threshold(ranked.values, ranked.benign, ranked.attack)
    thresholds = (
        (CURRENT_SCOPE, context.row["threshold_rule"], context.row["threshold"]),
        (REFITTED_SCOPE, "refitted", round_threshold(best, ranked.values)),
    )
    table_rows = []
    for scope, name, threshold in thresholds:
        counts = count_confusion(y[held_out], compute_alerts(scores[held_out], threshold))[0]
        values = compute_threshold_metrics(counts) | {"threshold": threshold}
        for measure in ("threshold", "fpr", "recall", "f1_macro"):
            builder.add_measurement(measure, values[measure], scope, samples=len(held_out))
        table_rows.append(
            [
                name,
                repr(threshold) if scope == REFITTED_SCOPE else f"{threshold:.3g}",
                *(_format_rate(values[measure]) for measure in ("fpr", "recall")),
                format_number(float(values["f1_macro"])),
            ]
        )
    builder.add_table(
        ["Rule", "Threshold", "Target FPR", "Target recall", "Macro F1"],
        table_rows,
        f"The refitted threshold has the best attack F1 on {len(fitting):,} random test rows, with their "
        f"labels. Both are measured on {len(held_out):,} other test rows.",
        title="A threshold refitted on target labels",
    )


def _add_rates_finding(context: DiagnosisContext, builder: PanelBuilder, values: dict[str, Any]) -> None:
    rate_keys = {
        "benign target traffic" if context.labelled else "target traffic, which is assumed benign": "fpr",
        "the target's attacks": "recall",
    }
    parts = [
        f"{_format_rate(values[key])} of {description}"
        for description, key in rate_keys.items()
        if not np.isnan(values[key])
    ]
    flagged = " and ".join(parts) or f"{_format_rate(values['alert_rate'])} of target traffic"
    source_note = ""
    if not np.isnan(values["source_fpr"]):
        source_note = f" On the source it flags {_format_rate(values['source_fpr'])} of benign traffic."
    builder.add_finding(90, f"The {context.row['threshold_rule']} threshold flags {flagged}.{source_note}")


def _draw_confusion_matrix(builder: PanelBuilder, name: str, rule: str, counts: Integers) -> None:
    caption = f"The target at the {rule} threshold: counts, and fractions of each true class."
    with builder.add_axes(name, caption, 2.0) as axes:
        for (true_label, predicted_label), count in np.ndenumerate(counts):
            fraction = count / total if (total := counts[true_label].sum()) else np.nan
            opacity = 0.05 + 0.5 * float(np.nan_to_num(fraction))
            colour = PALETTE[0] if true_label == predicted_label else PALETTE[1]
            axes.add_patch(
                Rectangle(
                    (predicted_label - 0.49, true_label - 0.48), 0.98, 0.96, color=colour, alpha=opacity, lw=0
                )
            )
            axes.text(
                predicted_label, true_label, f"{count:,}\n{_format_rate(fraction)}", ha="center", va="center"
            )
        axes.set_xticks([0, 1], ["no alert", "alert"])
        axes.set_yticks([0, 1], CLASS_NAMES)
        axes.set(xlim=(-0.5, 1.5), ylim=(1.5, -0.5), title=rule)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)


def _count_confusion_by_capture(context: DiagnosisContext) -> dict[str, dict[str, Any]]:
    """Return tn, fp, fn and tp by capture and rule. Unlabelled rows count as benign."""
    row, rules = context.row, _get_operating_points(context.row)
    if row["fold"] is not None:
        shared_columns = ("scenario", "seed", "split", "setting")
        folds = [
            cell.row
            for cell in context.diagnosis_target.related_cells
            if all(cell.row[key] == row[key] for key in shared_columns)
        ]
        return {
            fold["fold"]: {
                rule: _get_confusion_counts(point)
                if context.labelled
                else [fold["n_test"] - point["alerts"], point["alerts"], 0, 0]
                for rule, point in _get_operating_points(fold).items()
            }
            for fold in folds
        }
    rows, scores = context.cell.test
    samples = context.cell.task.target
    names = context.info.captures
    y, capture = samples.column("attack")[rows], samples.column("capture")[rows]
    counts = {
        rule: count_confusion(y, compute_alerts(scores, point["threshold"]), capture, len(names))
        for rule, point in rules.items()
    }
    capture_codes = np.flatnonzero(np.bincount(capture))
    return {names[code]: {rule: counts[rule][code] for rule in rules} for code in capture_codes}


def build_captures_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` the false-positive rate of each capture in `context`, and the pooled rate."""
    context.require_threshold()
    builder.panel.uses_target_labels = context.labelled
    rule = context.row["threshold_rule"]
    counts_by_capture = _count_confusion_by_capture(context)
    # A fold whose source validation lacks a class has no threshold under some rules.
    rules = [
        name
        for name in _get_operating_points(context.row)
        if all(name in rule_counts for rule_counts in counts_by_capture.values())
    ]
    counts_by_capture = {
        name: rule_counts for name, rule_counts in counts_by_capture.items() if sum(rule_counts[rule][:2])
    }
    if not counts_by_capture:
        raise PanelUnavailableError("No test row is benign.")
    measure, title = ("fpr", "FPR") if context.has_classes else ("alert_rate", "Alert rate")
    is_fold = context.row["fold"] is not None
    builder.add_text("Each capture as held out in its own fold." if is_fold else "All test rows, by capture.")
    counts = np.array([[rule_counts[name] for name in rules] for rule_counts in counts_by_capture.values()])
    rates = compute_threshold_metrics(counts)["fpr"]
    benign_counts = counts[:, 0, :2].sum(axis=-1)
    rule_rates, names = rates[:, rules.index(rule)], list(counts_by_capture)
    for name, row, size in zip(names, rates, benign_counts, strict=True):
        for scope, rate in zip(rules, row, strict=True):
            builder.add_measurement(measure, rate, scope, name, size)
            if context.has_classes:
                builder.add_measurement("specificity", 1 - rate, scope, name, size)
    table_rows = [
        (names[index], benign_counts[index], rates[index]) for index in np.argsort(-rule_rates, kind="stable")
    ]
    if not is_fold or len(_count_confusion_by_capture(context)) == sum(map(any, context.info.counts)):
        pooled = compute_threshold_metrics(counts.sum(axis=0))["fpr"]
        if len(names) > 1:
            table_rows.insert(0, ("All captures, pooled", benign_counts.sum(), pooled))
        for scope, rate in zip(rules, pooled, strict=True):
            builder.add_measurement(f"micro_{measure}", rate, scope, samples=benign_counts.sum())
    else:
        builder.add_skip_reason("Some folds have no result, so there is no pooled rate.")
    specificity_columns = [f"Specificity, {rule}"] * context.has_classes
    builder.add_table(
        [
            "Capture",
            "Benign rows" if context.has_classes else "Rows",
            *(f"{title}, {name}" for name in rules),
            *specificity_columns,
        ],
        [
            [
                name,
                f"{size:,}",
                *map(_format_rate, row),
                *(_format_rate(1 - row[rules.index(rule)]) for _ in specificity_columns),
            ]
            for name, size, row in table_rows
        ],
    )
    if len(names) > 1 and rule_rates.any():
        with builder.add_bar_chart(
            "captures", f"The worst captures at the {rule} threshold.", names, {"": rule_rates}
        ) as axes:
            axes.set(xlabel=title, xlim=(0, 1))
            axes.bar_label(axes.containers[0], fmt=format_percent, padding=2, color=MUTED)  # type: ignore[arg-type]
