"""Checks for duplicate rows, and for shortcut, artefact and constant features, which can bias a benchmark."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.model_selection import StratifiedKFold
from sklearn.tree import DecisionTreeClassifier

from tanbench.api import Floats, Integers
from tanbench.diagnostics.context import (
    CLASS_NAMES,
    MAX_CHECKED_ROWS,
    MIN_ROW_COUNT,
    DiagnosisContext,
    RowPool,
)
from tanbench.diagnostics.panel_builder import PanelBuilder
from tanbench.diagnostics.results import PanelUnavailableError, format_names, format_percent
from tanbench.report.plotting import FOREGROUND

Hashes = NDArray[Any]
_SHORTCUT_ROWS = 2000
#: One feature with this balanced accuracy is reported as a shortcut.
SHORTCUT_ACCURACY = 0.95
#: A ratio is reported as an artefact if its denominator is 0 in this fraction of a side's rows.
ARTEFACT_FRACTION = 0.25
_MIN_DUPLICATE_FRACTION = 0.05


def _predict_from_one_feature(x: Floats, y: Integers, x_test: Floats, seed: int) -> Integers:
    """Return the (row, feature) predictions on `x_test` of a tree on each column of `x`, with labels `y`.

    Unlike a single threshold, a tree also detects a mid-range value, such as one port.
    """
    tree = DecisionTreeClassifier(min_samples_leaf=3, random_state=seed)
    weights = (len(y) / (2 * np.bincount(y, minlength=2).clip(1)))[y]
    # Use ranks, since the tree computes in float32, which would merge close values.
    ranks = np.asfortranarray(rankdata(np.concatenate([x, x_test]), "dense", axis=0), np.float32)
    predictions = []
    for column in ranks.T[:, :, None]:
        tree.fit(column[: len(x)], y, weights, check_input=False)
        predictions.append(tree.predict(column[len(x) :], check_input=False))
    return np.column_stack(predictions)


def _compute_balanced_accuracy(predictions: Integers, y: Integers) -> Floats:
    return (1 - predictions[y == 0].mean(axis=0) + predictions[y == 1].mean(axis=0)) / 2


def compute_single_feature_accuracy(x: Floats, y: Integers, seed: int) -> Floats:
    """Return the balanced accuracy for `y` of a tree on each column of `x`, cross-validated with `seed`."""
    predictions = np.empty(x.shape, np.int64)
    for train, test in StratifiedKFold(3, shuffle=True, random_state=seed).split(x, y):
        predictions[test] = _predict_from_one_feature(x[train], y[train], x[test], seed)
    return _compute_balanced_accuracy(predictions, y)


def count_rows_with_copy(hashes: Hashes) -> int:
    """Return how many of `hashes` occur more than once."""
    sorted_hashes = np.sort(hashes)
    equals_next = sorted_hashes[1:] == sorted_hashes[:-1]
    return int(np.sum(np.append(equals_next, values=False) | np.insert(equals_next, 0, values=False)))


def sort_hashes_by_class(hashes: Hashes, y: Integers) -> list[Hashes]:
    """Return the sorted `hashes` of each class in `y`, benign first."""
    return [np.sort(hashes[y == label]) for label in (0, 1)]


def count_duplicates(
    hashes: Hashes, y: Integers, class_hashes: Sequence[Hashes]
) -> tuple[Integers, Integers]:
    """Count each of `hashes` in the sorted `class_hashes`: with its label in `y`, and with the other."""
    benign, attack = (
        np.searchsorted(sorted_hashes, hashes, "right") - np.searchsorted(sorted_hashes, hashes)
        for sorted_hashes in class_hashes
    )
    return np.where(y == 1, attack, benign), np.where(y == 1, benign, attack)


def compute_irreducible_error(same_label_counts: Integers, other_label_counts: Integers) -> float:
    """Return the minimum error of any classifier, from `same_label_counts` and `other_label_counts`.

    Identical rows receive one prediction, so the minority label of each is always misclassified.
    """
    return float(
        np.mean(np.minimum(same_label_counts, other_label_counts) / (same_label_counts + other_label_counts))
    )


def _get_labelled_pools(context: DiagnosisContext) -> dict[str, RowPool]:
    return {"source": context.source} | ({"target": context.target} if context.labelled else {})


def _add_copy_counts(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add the number of rows that have an exact copy, by dataset and class, over all partitions."""
    splits = context.cell.splits
    datasets = {subset.samples.name: subset.samples for subset in (*splits.train, splits.test)}
    table_rows, descriptions = [], []
    for name, samples in datasets.items():
        hashes, y = samples.column("vector"), samples.column("attack")
        uses_labels = name == splits.test.samples.name
        for label, class_name in enumerate(CLASS_NAMES if samples.info.labelled else ("unlabelled",)):
            if not (row_count := samples.totals[label]):
                continue
            count = count_rows_with_copy(hashes[y == label])
            fraction = count / row_count
            builder.add_measurement(
                "copy_fraction", fraction, class_name, name, row_count, uses_labels=uses_labels
            )
            table_rows.append([name, class_name, f"{row_count:,}", f"{count:,}", format_percent(fraction)])
            if fraction >= _MIN_DUPLICATE_FRACTION:
                descriptions.append(
                    (f"{format_percent(fraction)} of {name}'s {class_name} rows", uses_labels)
                )
    builder.add_table(
        ["Dataset", "Class", "Rows", "With an exact copy", "Fraction"],
        table_rows,
        "Over the whole dataset, as sampled by max_rows. A copy has the same features and the same class.",
        title="Within each dataset",
    )
    if descriptions:
        texts, label_flags = zip(*descriptions, strict=True)
        builder.add_finding(
            56, f"Rows with an exact copy: {format_names(texts, 4)}.", uses_labels=any(label_flags)
        )


def build_duplicates_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` the fractions of duplicated and inconsistently labelled rows in `context`."""
    builder.panel.uses_target_labels, row = context.labelled, context.row
    _add_copy_counts(context, builder)
    table_rows = []

    def add_fraction(
        text: str, measure: str, scope: str, fraction: Any, row_count: int, *, uses_labels: bool
    ) -> None:
        builder.add_measurement(measure, fraction, scope, samples=row_count, uses_labels=uses_labels)
        table_rows.append([text, format_percent(fraction), f"{row_count:,}"])

    seen_fraction = row["seen_share"]
    add_fraction(
        "Test rows that also occur in training",
        "seen_share",
        "target",
        seen_fraction,
        row["n_test"],
        uses_labels=False,
    )
    if seen_fraction >= _MIN_DUPLICATE_FRACTION:
        priority = 80 if seen_fraction > 0.5 else 48
        builder.add_finding(
            priority,
            f"Of the test rows, {format_percent(seen_fraction)} also occur in training.",
            uses_labels=False,
        )
    side_names = {"source": "Source training rows", "target": "Test rows"}
    training_hashes: list[Hashes] = []
    for side, pool in _get_labelled_pools(context).items():
        hashes = pool.read_column("vector")
        indices = pool.sample_indices(MAX_CHECKED_ROWS)
        is_target = side == "target"
        class_hashes = sort_hashes_by_class(hashes, pool.y)
        indices = indices[np.argsort(hashes[indices])]
        same_label_counts, other_label_counts = count_duplicates(
            hashes[indices], pool.y[indices], class_hashes
        )
        irreducible_error = compute_irreducible_error(same_label_counts, other_label_counts)
        row_count = len(indices)
        add_fraction(
            f"{side_names[side]} with a duplicate of the other class",
            "both_labels_share",
            side,
            np.mean(other_label_counts > 0),
            row_count,
            uses_labels=is_target,
        )
        add_fraction(
            f"{side_names[side]} that even the best classifier gets wrong",
            "error_floor",
            side,
            irreducible_error,
            row_count,
            uses_labels=is_target,
        )
        if irreducible_error >= 0.02:
            text = (
                "Duplicate rows have conflicting labels: "
                f"any classifier gets at least {format_percent(irreducible_error)} of"
            )
            builder.add_finding(62, f"{text} the {side_names[side].lower()} wrong.", uses_labels=is_target)
        if is_target:
            same_label_counts, other_label_counts = count_duplicates(
                hashes[indices], pool.y[indices], training_hashes
            )
            for label, name in enumerate(CLASS_NAMES):
                if len(counts := (same_label_counts + other_label_counts)[pool.y[indices] == label]):
                    text = f"{name.capitalize()} test rows that occur in the source's training rows"
                    add_fraction(text, "seen_share", name, np.mean(counts > 0), len(counts), uses_labels=True)
            text = "Test rows that the source has only with the other label"
            fraction = np.mean((other_label_counts > 0) & (same_label_counts == 0))
            add_fraction(text, "contradicted_share", side, fraction, row_count, uses_labels=True)
        training_hashes = class_hashes
    if not context.labelled:
        builder.add_skip_reason(
            "The target has no labels, so only the source is checked for conflicting ones."
        )
    builder.add_text("Rows are duplicates if all their features are equal.")
    builder.add_table(
        ["Rows", "Fraction", "Rows checked"],
        table_rows,
        "Each checked row is looked up in all rows of the partition.",
        title="Between partitions and classes",
    )


def build_shortcuts_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` the balanced accuracy that each feature of `context` achieves alone."""
    accuracies, samples = {}, {}
    if not context.labelled:
        builder.add_skip_reason("Skipped for the target: it has no labels.")
    for side, pool in _get_labelled_pools(context).items():
        if min(pool.class_counts) < MIN_ROW_COUNT:
            builder.add_skip_reason(
                f"Skipped for the {side}: this needs {MIN_ROW_COUNT} rows of each class, and it has "
                f"{pool.class_counts[0]:,} benign and {pool.class_counts[1]:,} attack rows."
            )
            continue
        samples[side] = pool.sample_by_class(_SHORTCUT_ROWS)
        accuracies[side] = compute_single_feature_accuracy(*samples[side], context.seed)
    if not accuracies:
        return
    sizes = {side: len(y) for side, (_, y) in samples.items()}
    builder.panel.uses_target_labels = "target" in accuracies
    row_summary = " and ".join(f"{size:,} {side} rows" for side, size in sizes.items())
    builder.add_text(
        f"A decision tree on one feature, trained and tested within a side in 3 folds, on {row_summary}."
    )
    for side, values in accuracies.items():
        for feature, value in zip(context.features, values, strict=True):
            builder.add_measurement(
                "balanced_accuracy", value, side, feature, sizes[side], uses_labels=side == "target"
            )
        if (best_accuracy := values.max()) >= SHORTCUT_ACCURACY:
            other_count = int(np.sum(values >= SHORTCUT_ACCURACY)) - 1
            others_note = f" So {'does 1 other' if other_count == 1 else f'do {other_count} others'}." * (
                other_count > 0
            )
            builder.add_finding(
                75 if side == "source" else 50,
                f"On the {side}, {context.features[int(np.argmax(values))]} "
                "alone nearly determines the label "
                f"(balanced accuracy {best_accuracy:.3f}).{others_note}",
                uses_labels=side == "target",
            )
    columns = {f"Within the {side}": values for side, values in accuracies.items()}
    if len(samples) == 2:
        x_target, y_target = samples["target"]
        predictions = _predict_from_one_feature(*samples["source"], x_target, context.seed)
        columns["The source's tree on the target"] = values = _compute_balanced_accuracy(
            predictions, y_target
        )
        for feature, value in zip(context.features, values, strict=True):
            builder.add_measurement("transfer_accuracy", value, "target", feature, sizes["target"])
    builder.add_table(
        ["Feature", *columns],
        [
            [context.features[index], *(f"{values[index]:.3f}" for values in columns.values())]
            for index in np.argsort(-next(iter(columns.values())), kind="stable")
        ],
        "Balanced accuracy: the mean of recall and specificity.",
    )
    caption = (
        f"Each feature alone. 0.5 is chance; from {SHORTCUT_ACCURACY}, "
        "the dotted line, it counts as a shortcut."
    )
    with builder.add_bar_chart("shortcuts", caption, context.features, dict(accuracies)) as axes:
        axes.axvline(SHORTCUT_ACCURACY, color=FOREGROUND, linewidth=0.8, linestyle=":")
        axes.set(xlabel="balanced accuracy", xlim=(0, 1))
        axes.set_xticks(np.linspace(0, 1, 5))


def build_artefacts_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` how often each ratio among the features of `context` has a denominator of 0."""
    if not context.mapper:
        raise PanelUnavailableError("The mapper's plugin is not loaded. Pass its file with --plugin.")
    denominators = {
        feature: denominator
        for feature, denominator in context.mapper.denominators.items()
        if {feature, denominator} <= set(context.features)
    }
    if not denominators:
        raise PanelUnavailableError("The mapper declares no feature as a ratio of another.")
    context.require_rows()
    sides, table_rows = context.audit_samples, []
    artefacts: dict[tuple[str, ...], list[str]] = {}
    for feature, denominator in denominators.items():
        index = context.features.index(denominator)
        fractions = {side: float(np.mean(x[:, index] == 0)) for side, x in sides.items()}
        for side, fraction in fractions.items():
            builder.add_measurement("zero_denominator", fraction, side, feature, len(sides[side]))
        texts = (denominator, *map(format_percent, fractions.values()))
        table_rows.append([feature, *texts])
        if max(fractions.values()) >= ARTEFACT_FRACTION:
            artefacts.setdefault(texts, []).append(feature)
    builder.add_text(
        "Where a ratio's denominator is 0, its value comes from a convention of the mapper or the exporter, "
        "and is no measurement."
    )
    builder.add_table(["Feature", "Denominator", "Is 0, source", "Is 0, target"], table_rows)
    for (denominator, source_text, target_text), features in artefacts.items():
        builder.add_finding(
            64,
            f"{format_names(features)} {'are artefacts' if features[1:] else 'is an artefact'} where "
            f"{denominator} is 0: in {source_text} of source rows and {target_text} of target rows.",
        )


def build_constants_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` the features of `context` that are constant on the source or the target."""
    context.require_rows()
    sides = context.audit_samples
    is_constant = {side: np.ptp(x, axis=0) == 0 for side, x in sides.items()}
    for side, flags in is_constant.items():
        for feature, flag in zip(context.features, flags, strict=True):
            builder.add_measurement("constant", float(flag), side, feature, len(sides[side]))
    row_summary = f"{len(sides['source']):,} source and {len(sides['target']):,} target rows"
    constant_indices = np.flatnonzero(is_constant["source"] | is_constant["target"])
    builder.add_text(
        f"Checked on {row_summary}." if len(constant_indices) else f"Every feature varies, in {row_summary}."
    )
    if len(constant_indices):
        builder.add_table(
            ["Feature", "Source", "Target"],
            [
                [
                    context.features[index],
                    *(
                        f"always {x[0, index]:g}" if is_constant[side][index] else "varies"
                        for side, x in sides.items()
                    ),
                ]
                for index in constant_indices
            ],
        )
    for side, other in (("target", "source"), ("source", "target")):
        if names := [
            context.features[index] for index in np.flatnonzero(is_constant[side] & ~is_constant[other])
        ]:
            builder.add_finding(63, f"Constant on the {side}, but not on the {other}: {format_names(names)}.")
