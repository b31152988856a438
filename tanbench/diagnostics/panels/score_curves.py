"""ROC, precision-recall, score distribution and reliability curves (Jin, Figures 4, 11 and 12)."""

from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tanbench.api import Floats, InputError, Integers
from tanbench.api.counts import ECE_BINS, RankedScores, compute_calibration_gaps
from tanbench.diagnostics.context import CLASS_NAMES, MIN_ROW_COUNT, DiagnosisContext, LabelledScores
from tanbench.diagnostics.panel_builder import CLASS_COLOURS, SIDE_COLOURS, PanelBuilder, set_asinh_x_scale
from tanbench.diagnostics.results import PanelUnavailableError, format_budget, format_percent
from tanbench.report.display_names import shorten_method_name
from tanbench.report.plotting import FOREGROUND, MUTED, PALETTE, format_label
from tanbench.report.tables import format_number

_MAX_CURVE_POINTS = 500
_HISTOGRAM_BINS = 40
_UNIT_SQUARE_LIMITS = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}


def _require_test_rows(context: DiagnosisContext) -> None:
    if context.row["n_test"] < MIN_ROW_COUNT:
        raise PanelUnavailableError(
            f"This needs {MIN_ROW_COUNT} test rows, and there are {context.row['n_test']}."
        )


def _load_scores_by_side(context: DiagnosisContext, builder: PanelBuilder) -> dict[str, LabelledScores]:
    sides = {}
    try:
        sides["source"] = context.source_scores
    except PanelUnavailableError as reason:
        builder.add_skip_reason(f"No scores of the source. {reason}")
    sides["target"] = context.target_scores
    names = {"source": "source validation", "target": "test"}
    builder.add_text(
        " and ".join(f"{len(scored.y):,} {names[side]} rows" for side, scored in sides.items()) + "."
    )
    return sides


def compute_curve_points(scored: LabelledScores) -> tuple[Floats, Floats, Floats]:
    """Return the FPR, recall and precision at each distinct score of `scored`, highest score first."""
    ranked = RankedScores.from_scores(scored.scores, scored.y)
    fp, tp = np.cumsum(ranked.benign[::-1]), np.cumsum(ranked.attack[::-1])
    return fp / fp[-1], tp / tp[-1], tp / (tp + fp)


def build_ranking_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` the ROC and precision-recall curves of the cell in `context` and of its control."""
    context.require_both_classes()
    _require_test_rows(context)
    builder.panel.uses_target_labels = True
    row = context.row
    control = context.diagnosis_target.control
    sides = {
        side: scored
        for side, scored in _load_scores_by_side(context, builder).items()
        if scored.has_both_classes
    }
    with suppress(InputError):
        sides |= {"control": context.load_target_scores(control)} if control else {}
    points = {side: compute_curve_points(scored) for side, scored in sides.items() if scored.has_both_classes}
    styles: dict[str, dict[str, Any]] = {
        side: {"color": colour, "label": side} for side, colour in SIDE_COLOURS.items()
    }
    if control:
        name = f"target, {format_label(shorten_method_name(control.row['method']), 30)}"
        styles["control"] = {"color": PALETTE[7], "linestyle": "--", "label": name}
    # Subsample evenly along the ROC curve, so that the file size does not grow with the row count.
    plotted_indices = {
        side: np.unique(np.searchsorted(fpr + recall, np.linspace(0, 2, _MAX_CURVE_POINTS)))
        for side, (fpr, recall, _) in points.items()
    }
    caption = f"ROC curves. Target ROC-AUC is {row['roc_auc']:.3f}; the diagonal is chance."
    with builder.add_axes("roc", caption, 3.4) as axes:
        for side, (fpr, recall, _) in points.items():
            axes.plot([0, *fpr[plotted_indices[side]]], [0, *recall[plotted_indices[side]]], **styles[side])
        axes.plot([0, 1], [0, 1], ":", color=MUTED, linewidth=0.8)
        _draw_operating_point(axes, row["fpr"], row["recall"])
        axes.set(xlabel="false-positive rate", ylabel="attack recall", **_UNIT_SQUARE_LIMITS)
    caption = (
        f"Precision and recall. Target AP is {row['average_precision']:.3f}; the dotted line is the "
        f"target's fraction of attacks ({format_percent(row['prevalence'])})."
    )
    with builder.add_axes("precision-recall", caption, 3.4) as axes:
        for side, (_, recall, precision) in points.items():
            indices = plotted_indices[side][recall[plotted_indices[side]] > 0]
            axes.step([0, *recall[indices]], precision[[indices[0], *indices]], where="pre", **styles[side])
        axes.axhline(row["prevalence"], linestyle=":", color=MUTED, linewidth=0.8)
        _draw_operating_point(axes, row["recall"], row["precision"])
        axes.set(xlabel="attack recall", ylabel="attack precision", **_UNIT_SQUARE_LIMITS)

    _add_ranking_table(context, builder)
    source_note = (
        "" if row["source_roc_auc"] is None else f"{row['source_roc_auc']:.3f} on source validation and "
    )
    control_note = f" Its control has {control.row['roc_auc']:.3f} there." if control else ""
    minority_count = min(context.target.class_counts)
    size_note = (
        f" That is based on only {minority_count} "
        f"{CLASS_NAMES[context.target.class_counts.index(minority_count)]} rows." * (minority_count < 30)
    )
    builder.add_finding(
        100, f"ROC-AUC is {source_note}{row['roc_auc']:.3f} on the target.{control_note}{size_note}"
    )


def _add_ranking_table(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add the ROC-AUC of the cell, of its control, and of the same classifier with target labels."""
    target = context.diagnosis_target
    cells = [("target", "This method", context.cell)]
    cells += [("control", "Its control", target.control)] if target.control else []
    cells += [("labelled", f"Label budget: {format_budget(cell.row)}", cell) for cell in target.budget_cells]
    for scope, _, cell in cells:
        builder.add_measurement("roc_auc", cell.row["roc_auc"], scope, cell.row["method"], cell.row["n_test"])
    builder.add_table(
        ["Method", "Role", "Source ROC-AUC", "Target ROC-AUC", "Target AP"],
        [
            [
                shorten_method_name(cell.row["method"]),
                role,
                *(format_number(cell.row[key]) for key in ("source_roc_auc", "roc_auc", "average_precision")),
            ]
            for _, role, cell in cells
        ],
    )


def _draw_operating_point(axes: Axes, x: float | None, y: float | None) -> None:
    if x is not None and y is not None:
        axes.plot(x, y, "o", color=FOREGROUND, fillstyle="none", clip_on=False, label="threshold in use")


def build_scores_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` the per-class score histograms of source and target in `context`."""
    _require_test_rows(context)
    builder.panel.uses_target_labels = context.labelled
    threshold = context.require_threshold()
    sides = _load_scores_by_side(context, builder)
    all_scores = np.concatenate([*(scored.scores for scored in sides.values()), [threshold]])
    low, high = np.arcsinh([all_scores.min(), all_scores.max()])
    # Make the threshold a bin edge, so that no bin contains scores on both sides of it.
    scaled_threshold = np.arcsinh(threshold)
    width = (high - low + 0.1) / _HISTOGRAM_BINS
    steps = np.arange(
        np.floor((low - scaled_threshold) / width) - 1, np.ceil((high - scaled_threshold) / width) + 2
    )
    edges = np.where(steps == 0, threshold, np.sinh(scaled_threshold + width * steps))
    caption = "Scores by class; each class sums to 1. Rows to the right of the threshold raise an alert."
    with builder.add_figure("scores", caption, 1.0 + 1.3 * len(sides)) as fig:
        subplots = fig.subplots(len(sides), sharex=True, squeeze=False)[:, 0]
        legend_names = set()
        for axes, (side, scored) in zip(subplots, sides.items(), strict=True):
            has_classes = side == "source" or context.has_classes
            for label, name in enumerate(CLASS_NAMES if has_classes else ("unlabelled",)):
                if not len(scores := scored.scores[scored.y == label]):
                    continue
                fractions = np.histogram(scores, edges)[0] / len(scores)
                style = {"color": CLASS_COLOURS.get(name, MUTED), "linestyle": ("-", "--")[label]}
                axes.stairs(fractions, edges, fill=True, alpha=0.3, color=style["color"])
                axes.stairs(fractions, edges, linewidth=1.2, **style)
                if name not in legend_names:
                    subplots[0].plot([], [], label=name, **style)
                legend_names.add(name)
            axes.axvline(threshold, color=FOREGROUND, linewidth=1, linestyle=":", label="threshold")
            axes.set(title=side, ylabel="fraction")
        set_asinh_x_scale(subplots[-1], 1, edges[0], edges[-1])
        subplots[-1].set(xlabel="score", xlim=(edges[0], edges[-1]))
    if not np.ptp(context.target_scores.scores):
        builder.add_finding(
            85, "Every target row gets the same score, so no threshold can help.", uses_labels=False
        )


def compute_reliability_bins(scored: LabelledScores) -> tuple[Floats, Floats, Integers]:
    """Return the mean probability, attack fraction and row count of each non-empty ECE bin of `scored`."""

    def compute_gaps(y: Integers) -> Floats:
        return compute_calibration_gaps(scored.scores, y)[0]

    # A bin's gap is its attack count minus its probability sum, so constant labels recover both terms.
    predicted = -compute_gaps(np.zeros_like(scored.y))
    row_counts, attack_counts = (
        np.rint(compute_gaps(y) + predicted) for y in (np.ones_like(scored.y), scored.y)
    )
    is_nonempty = row_counts > 0
    return (
        predicted[is_nonempty] / row_counts[is_nonempty],
        attack_counts[is_nonempty] / row_counts[is_nonempty],
        row_counts[is_nonempty].astype(np.int64),
    )


def build_reliability_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` the reliability diagram of source and target in `context`."""
    context.require_labels()
    row = context.row
    if row["ece"] is None:
        raise PanelUnavailableError("This classifier gives no probabilities.")
    _require_test_rows(context)
    builder.panel.uses_target_labels = True
    errors = {"source": row["source_ece"], "target": row["ece"]}
    caption = f"{ECE_BINS} bins; a larger point holds more rows. A calibrated model lies on the diagonal."
    with builder.add_axes("reliability", caption, 3.4) as axes:
        axes.plot([0, 1], [0, 1], ":", color=MUTED, linewidth=0.8)
        for (side, scored), marker in zip(_load_scores_by_side(context, builder).items(), "os", strict=False):
            predicted, observed, row_counts = compute_reliability_bins(scored)
            name = f"{side}, ECE {format_number(errors[side])}"
            colour = SIDE_COLOURS[side]
            axes.plot(
                predicted, observed, color=colour, linewidth=0.8, marker=marker, markersize=3, label=name
            )
            axes.scatter(
                predicted, observed, 150 * row_counts / row_counts.sum(), colour, marker=marker, clip_on=False
            )
            for probability, fraction, count in zip(predicted, observed, row_counts, strict=True):
                builder.add_measurement(
                    "attack_share", fraction, side, f"{probability:.4f}", count, uses_labels=side == "target"
                )
        axes.set(
            xlabel="predicted probability of attack",
            ylabel="fraction that are attacks",
            **_UNIT_SQUARE_LIMITS,
        )
