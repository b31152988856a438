"""Per-feature distribution shift, within each class (Jin, Table 9)."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import ks_2samp

from tanbench.api import Floats
from tanbench.diagnostics.context import CLASS_NAMES, MIN_ROW_COUNT, DiagnosisContext
from tanbench.diagnostics.feature_values import SUMMARY_NOTE, find_common_values
from tanbench.diagnostics.panel_builder import SIDE_COLOURS, PanelBuilder, set_adaptive_x_scale
from tanbench.diagnostics.results import PanelUnavailableError
from tanbench.report.plotting import format_label
from tanbench.report.tables import format_number

MAX_ROWS = 5000
_PLOTTED_FEATURES = 3
_EXACT_TEST_ROWS = 500
#: The minimum KS distance of a finding, and its significance level after Bonferroni's correction.
_MIN_DISTANCE, _ALPHA = 0.2, 0.01


@dataclass(frozen=True)
class _KsResult:
    source: Floats
    target: Floats
    #: Per feature. NaN where the feature is constant across both sides.
    distance: Floats
    p: Floats


def _run_ks_test(source: Floats, target: Floats) -> _KsResult:
    # The approximation gives p = 0 whenever D = 1, however few the rows.
    test = ks_2samp(
        source, target, method="exact" if min(len(source), len(target)) < _EXACT_TEST_ROWS else "asymp"
    )
    varies = np.ptp(np.concatenate([source, target]), axis=0) > 0
    return _KsResult(
        source, target, *(np.where(varies, values, np.nan) for values in (test.statistic, test.pvalue))
    )


def _test_each_class(context: DiagnosisContext, builder: PanelBuilder) -> dict[str, _KsResult]:
    groups = {}
    for label, name in enumerate(CLASS_NAMES if context.has_classes else ()):
        counts = context.source.class_counts[label], context.target.class_counts[label]
        if min(counts) >= MIN_ROW_COUNT:
            groups[name] = _run_ks_test(
                context.source.sample_features(MAX_ROWS, label),
                context.target.sample_features(MAX_ROWS, label),
            )
        else:
            builder.add_skip_reason(
                f"No test within the {name} class: it needs {MIN_ROW_COUNT} rows on each side. "
                f"The source has {counts[0]:,}, and the target {counts[1]:,}."
            )
    if not context.has_classes:
        builder.add_skip_reason("The target has no labels, so the classes are not tested separately.")
    return groups | {
        "all": _run_ks_test(
            context.source.sample_features(MAX_ROWS), context.target.sample_features(MAX_ROWS)
        )
    }


def build_shift_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` a Kolmogorov-Smirnov test of each feature in `context`, per class and overall."""
    context.require_rows()
    groups, features = _test_each_class(context, builder), context.features
    if np.isnan(groups["all"].distance).all():
        raise PanelUnavailableError("Every feature is constant, and the same on both sides.")
    plotted_groups = {name: result for name, result in groups.items() if name != "all"} or groups
    builder.panel.uses_target_labels = context.labelled and "all" not in plotted_groups
    for name, result in groups.items():
        size = len(result.source) + len(result.target)
        for measure, values in (("ks_distance", result.distance), ("ks_p", result.p)):
            for feature, value in zip(features, values, strict=True):
                builder.add_measurement(measure, value, name, feature, size, uses_labels=name != "all")
    sizes = "; ".join(
        f"{name} {len(result.source):,} and {len(result.target):,}" for name, result in groups.items()
    )
    builder.add_text(
        f"{SUMMARY_NOTE} The Kolmogorov-Smirnov distance D is 0 for equal distributions, and 1 for "
        "ones that do not "
        "overlap. Its p assumes independent rows, which traffic is not, so read D first. "
        f"Source and target rows: {sizes}."
    )
    if not context.mapper:
        builder.add_skip_reason(
            "The mapper's plugin is not loaded, so no feature is known to be categorical."
        )
    for name, result in plotted_groups.items():
        _add_shift_table(context, builder, name, result)
    distances = np.nan_to_num([result.distance for result in plotted_groups.values()])
    order = np.argsort(-distances.mean(axis=0), kind="stable")
    for rank, index in enumerate(
        [index for index in order if not np.isnan(groups["all"].distance[index])][:_PLOTTED_FEATURES], 1
    ):
        is_categorical = features[index] in context.formatter.categorical
        has_common_values = is_categorical and all(
            _list_common_values(result, index) for result in plotted_groups.values()
        )
        draw = _draw_common_values if has_common_values else _draw_distribution
        draw(builder, f"distribution-{rank}", features[index], index, plotted_groups)

    p = np.nan_to_num([result.p for result in plotted_groups.values()], nan=1) * distances.size
    is_significant = (distances >= _MIN_DISTANCE) & (p < _ALPHA)
    if shifted_indices := [index for index in order if is_significant[:, index].any()]:
        index = shifted_indices[0]
        name, result = list(plotted_groups.items())[int(np.argmax(distances[:, index]))]
        comparison = context.formatter.compare_values(
            features[index],
            {"on the source": result.source[:, index], "on the target": result.target[:, index]},
        )
        means = distances.mean(axis=0)[shifted_indices]
        tie_note = f", tied with {tie_count} more" if (tie_count := np.sum(means[1:] == means[0])) else ""
        builder.add_finding(
            60,
            f"The most shifted feature is {features[index]}{tie_note}. Over {name} rows, {comparison}. "
            f"Clearly shifted: {len(shifted_indices)} of {len(features)} features.",
        )


def _add_shift_table(context: DiagnosisContext, builder: PanelBuilder, name: str, result: _KsResult) -> None:
    table_rows = []
    for index in np.argsort(-np.nan_to_num(result.distance, nan=-1), kind="stable"):
        feature = context.features[index]
        summaries = (
            context.formatter.summarize_values(feature, x[:, index]) for x in (result.source, result.target)
        )
        table_rows.append([feature, *summaries, *_format_table_cells(result, index)])
    builder.add_table(
        ["Feature", "Source", "Target", "D", "p"], table_rows, title=f"{name.capitalize()} rows"
    )


def _list_common_values(result: _KsResult, index: int) -> list[float]:
    return sorted(find_common_values(result.source[:, index]) | find_common_values(result.target[:, index]))


def _draw_common_values(
    builder: PanelBuilder, name: str, feature: str, index: int, groups: dict[str, _KsResult]
) -> None:
    with builder.add_figure(name, f"The commonest values of {feature}.", 2.4) as figure:
        subplots = figure.subplots(1, len(groups), squeeze=False)[0]
        for axes, (group, result) in zip(subplots, groups.items(), strict=True):
            categories = _list_common_values(result, index)
            positions = np.arange(len(categories))
            for side, x, offset in (("source", result.source, -0.2), ("target", result.target, 0.2)):
                fractions = (x[:, index, None] == categories).mean(axis=0)
                axes.barh(positions + offset, fractions, 0.4, color=SIDE_COLOURS[side], label=side)
            axes.set_yticks(positions, [f"{value:.15g}" for value in categories])
            axes.set(title=group, xlabel="fraction of rows", xlim=(0, 1), ylim=(len(categories) - 0.4, -0.6))
        subplots[0].set_ylabel(format_label(feature, 24))


def _format_table_cells(result: _KsResult, index: int) -> list[str]:
    if np.isnan(result.distance[index]):
        return ["constant", ""]
    return [
        format_number(result.distance[index]),
        "<1e-300" if result.p[index] < 1e-300 else format_number(result.p[index], ".2g"),
    ]


def _draw_distribution(
    builder: PanelBuilder, name: str, feature: str, index: int, groups: dict[str, _KsResult]
) -> None:
    with builder.add_figure(name, f"The distribution of {feature}, unscaled.", 2.4) as fig:
        subplots = fig.subplots(1, len(groups), sharey=True, squeeze=False)[0]
        for axes, (group, result) in zip(subplots, groups.items(), strict=True):
            sides = {"source": result.source[:, index], "target": result.target[:, index]}
            all_values = np.concatenate(list(sides.values()))
            fractions = np.linspace(0, 1, 201)
            for (side, values), line_style in zip(sides.items(), ("-", "--"), strict=True):
                steps = [
                    all_values.min(),
                    *np.quantile(values, fractions, method="inverted_cdf"),
                    all_values.max(),
                ]
                axes.step(
                    steps, [0, *fractions, 1], line_style, where="post", color=SIDE_COLOURS[side], label=side
                )
            set_adaptive_x_scale(axes, all_values)
            axes.set(
                title=f"{group}: D = {np.nan_to_num(result.distance[index]):.2f}",
                xlabel=format_label(feature, 24),
            )
        subplots[0].set_ylabel("cumulative fraction")
