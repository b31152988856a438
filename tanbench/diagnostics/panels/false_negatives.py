"""False negatives, by feature and by attack family (Jin, Figure 5)."""

from itertools import compress

import numpy as np
from scipy.stats import ks_2samp

from tanbench.api import Floats
from tanbench.api.counts import CONFUSION_COUNTS, compute_alerts
from tanbench.diagnostics.context import DiagnosisContext
from tanbench.diagnostics.feature_values import SUMMARY_NOTE, compute_category_distance
from tanbench.diagnostics.panel_builder import PanelBuilder
from tanbench.diagnostics.results import PanelUnavailableError, format_names, format_percent
from tanbench.report.plotting import MUTED, PALETTE, format_label
from tanbench.report.tables import format_count

MAX_ROWS = 20_000
_MIN_ATTACK_COUNT = 5
_MAX_FAMILIES = 20
_MAX_NAMED_FAMILIES = 8


def sample_outcome_rows(context: DiagnosisContext, outcome: str, max_count: int) -> Floats:
    """Return the unscaled features of up to `max_count` test rows of `context` with the given `outcome`.

    `outcome` is tn, fp, fn or tp.
    """
    (rows, scores), samples = context.cell.test, context.cell.task.target
    outcome_codes = 2 * samples.column("attack")[rows] + compute_alerts(scores, context.require_threshold())
    rows = rows[outcome_codes == CONFUSION_COUNTS.index(outcome)]
    return samples.column("x")[
        context.create_rng(outcome).choice(rows, min(max_count, len(rows)), replace=False)
    ]


def build_false_negatives_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` a comparison of the false negatives and the true positives in `context`."""
    context.require_labels()
    row = context.row
    context.require_threshold()
    if min(row["fn"], row["tp"]) < _MIN_ATTACK_COUNT:
        raise PanelUnavailableError(
            f"This needs {_MIN_ATTACK_COUNT} missed and {_MIN_ATTACK_COUNT} caught attacks. "
            f"The {row['threshold_rule']} threshold misses {row['fn']:,} and catches {row['tp']:,}."
        )
    builder.panel.uses_target_labels = True
    groups = {name: sample_outcome_rows(context, name, MAX_ROWS) for name in CONFUSION_COUNTS if row[name]}
    missed, caught = groups["fn"], groups["tp"]
    distances = ks_2samp(missed, caught, method="asymp").statistic
    for index, feature in enumerate(context.features):
        if feature in context.formatter.categorical:
            distances[index] = compute_category_distance(missed[:, index], caught[:, index])
    if not distances.any():
        raise PanelUnavailableError("Missed and caught attacks have the same values in every feature.")
    builder.add_text(f"{len(missed):,} missed and {len(caught):,} caught attacks. {SUMMARY_NOTE}")
    formatter, order = context.formatter, np.argsort(-distances, kind="stable")
    for feature, distance in zip(context.features, distances, strict=True):
        builder.add_measurement("missed_distance", distance, "target", feature, len(missed) + len(caught))
    builder.add_table(
        ["Feature", "Missed", "Caught", "D"],
        [
            [
                context.features[index],
                *(formatter.summarize_values(context.features[index], x[:, index]) for x in (missed, caught)),
                f"{distances[index]:.3f}",
            ]
            for index in order
        ],
        "D is the Kolmogorov-Smirnov distance. For a categorical feature, it is the largest "
        "difference in the "
        "fraction of one value.",
    )
    _add_scaled_means(context, builder, groups)
    # The critical value of the two-sample test at the 1% level.
    if distances.max() < 1.63 * np.sqrt(1 / len(missed) + 1 / len(caught)):
        return
    feature = context.features[order[0]]
    comparison = formatter.compare_values(
        feature, {"when missed": missed[:, order[0]], "when caught": caught[:, order[0]]}
    )
    builder.add_finding(42, f"Missed attacks differ most from caught ones in {feature}: {comparison}.")


def _add_scaled_means(context: DiagnosisContext, builder: PanelBuilder, groups: dict[str, Floats]) -> None:
    """Add the scaled means of the numeric features in `groups`, whose keys are tn, fp, fn and tp."""
    is_numeric = [feature not in context.formatter.categorical for feature in context.features]
    features = list(compress(context.features, is_numeric))
    means = {name: context.scaler(x).mean(axis=0, dtype=np.float64)[is_numeric] for name, x in groups.items()}
    difference, row_count = means["fn"] - means["tp"], len(groups["fn"]) + len(groups["tp"])
    for index, feature in enumerate(features):
        builder.add_measurement("missed_minus_caught", difference[index], "target", feature, row_count)
        for name, mean in means.items():
            builder.add_measurement("scaled_mean", mean[index], name, feature, len(groups[name]))
    if difference.any():
        caption = (
            "Numeric features, scaled as on the source: the mean of missed attacks minus that of "
            "caught ones. "
            "A few large values can give it the opposite sign to the medians' difference."
        )
        with builder.add_bar_chart("missed-against-caught", caption, features, {"": difference}) as axes:
            axes.set_xlabel("missed minus caught, scaled")


def build_families_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` the recall of each attack family in `context`."""
    context.require_labels()
    context.require_threshold()
    if not context.row["families"]:
        raise PanelUnavailableError("The test rows hold no attack of a named family.")
    builder.panel.uses_target_labels = True
    families = sorted(context.row["families"], key=lambda family: -family["support"])
    for family in families:
        builder.add_measurement(
            "recall", family["caught"] / family["support"], "target", family["family"], family["support"]
        )
    largest = families[:_MAX_FAMILIES]
    truncation_note = f" These are the largest {len(largest)} of {len(families)} families." * (
        len(families) > len(largest)
    )
    builder.add_text(f"All test rows, at the {context.row['threshold_rule']} threshold.{truncation_note}")
    fpr_note = (
        ""
        if context.row["fpr"] is None
        else f" The dotted line is the FPR ({format_percent(context.row['fpr'])})."
    )
    caption = f"Recall by attack family, with caught and all attacks.{fpr_note}"
    with builder.add_axes("families", caption, 0.7 + 0.2 * len(largest)) as axes:
        positions = range(len(largest))
        axes.barh(positions, [family["caught"] / family["support"] for family in largest], color=PALETTE[0])
        axes.set_yticks(positions, [format_label(family["family"], 24) for family in largest])
        for index, family in enumerate(largest):
            axes.text(1.03, index, f"{family['caught']:,} / {family['support']:,}", va="center", color=MUTED)
        if fpr_note:
            axes.axvline(context.row["fpr"], color=PALETTE[1], linestyle=":", clip_on=False)
        axes.set(xlim=(0, 1), ylim=(len(largest) - 0.4, -0.6), xlabel="attack recall")
        axes.grid(axis="x")
    worst = max(families, key=lambda family: family["support"] - family["caught"])
    if missed_families := [family for family in families if not family["caught"]]:
        names = [
            f"{family['family']} ({format_count(family['support'], 'row')})" for family in missed_families
        ]
        builder.add_table(
            ["Family", "Test rows"],
            [[family["family"], f"{family['support']:,}"] for family in missed_families],
            title="Missed entirely",
        )
        builder.add_finding(78, f"Missed entirely: {format_names(names, _MAX_NAMED_FAMILIES)}.")
    elif len(families) > 1 and worst["caught"] < worst["support"]:
        builder.add_finding(
            44,
            f"The family with the most misses is {worst['family']}: "
            f"{worst['support'] - worst['caught']:,} of {worst['support']:,}.",
        )
