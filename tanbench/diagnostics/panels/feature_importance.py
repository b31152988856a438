"""Permutation importance, SHAP and LIME, on the source and on the target."""

from collections.abc import Mapping

import numpy as np

from tanbench.api import Floats, Integers, Side
from tanbench.api.counts import RankedScores
from tanbench.diagnostics.context import MIN_ROW_COUNT, DiagnosisContext, RowPool, ScoreFunction
from tanbench.diagnostics.optional_dependencies import use_optional_module
from tanbench.diagnostics.panel_builder import PanelBuilder
from tanbench.diagnostics.panels.false_negatives import sample_outcome_rows
from tanbench.diagnostics.results import PanelUnavailableError

_SHUFFLE_COUNT = 3
SHAP_BACKGROUND_ROWS = 16
LIME_NEIGHBOURS = 1000
_SHUFFLED_ROWS, _SHAP_ROWS, _LIME_ROWS = 1000, 100, 3
#: The cost per row grows with the feature count, so fewer rows are sampled above this count.
_FULL_SAMPLE_FEATURES = 16
_MAX_FEATURES = 300
#: Below this R^2, LIME's weights are noise.
_MIN_LOCAL_R2 = 0.1


def compute_roc_auc(scores: Floats, y: Integers) -> float:
    """Return the ROC-AUC of `scores` for the labels `y`."""
    ranked = RankedScores.from_scores(scores, y)
    return float(ranked.compute_metrics(("roc_auc",))["roc_auc"])


def compute_permutation_importance(score: ScoreFunction, x: Floats, y: Integers | None, seed: int) -> Floats:
    """Return the ROC-AUC that `score` loses when each feature of `x` is shuffled, using `seed`.

    If `y` is None, return the mean absolute change in score instead.
    """
    rng, baseline_scores = np.random.default_rng(seed), score(x)
    permutations = np.concatenate([rng.permutation(len(x)) for _ in range(_SHUFFLE_COUNT)])
    importances = []
    for feature in range(x.shape[1]):
        shuffled = np.tile(x, (_SHUFFLE_COUNT, 1))
        shuffled[:, feature] = x[permutations, feature]
        scores = score(shuffled).reshape(_SHUFFLE_COUNT, -1)
        if y is None:
            importances.append(np.abs(scores - baseline_scores).mean())
        else:
            importances.append(
                np.mean(
                    [
                        compute_roc_auc(baseline_scores, y) - compute_roc_auc(shuffled_scores, y)
                        for shuffled_scores in scores
                    ]
                )
            )
    return np.array(importances)


def _warm_up_model(score: ScoreFunction, rows: Floats) -> None:
    """Call `score` on one of `rows`, so that it compiles before `use_optional_module` disables numba."""
    score(rows[:1])


def compute_shap_values(score: ScoreFunction, x: Floats, background: Floats, seed: int) -> Floats:
    """Return the (row, feature) SHAP values of `score` on `x`, relative to `background`.

    Each row uses one feature permutation from `seed`, forwards and backwards, which is exact up to
    pairwise interactions.
    """
    _warm_up_model(score, background)
    with use_optional_module("shap"):
        import shap

        explainer = shap.PermutationExplainer(score, background, seed=seed)
        return explainer(x, max_evals=2 * x.shape[1] + 1, batch_size=2 * x.shape[1] + 1, silent=True).values


def compute_lime_weights(
    score: ScoreFunction, rows: Floats, background: Floats, seed: int
) -> list[tuple[Floats, float]]:
    """Return LIME's feature weights and local R^2 for `score` around each of `rows`.

    Neighbours are sampled with `seed` from the quartiles of `background`.
    """
    _warm_up_model(score, background)
    with use_optional_module("lime"):
        from lime.lime_tabular import LimeTabularExplainer

        # LIME samples from each quartile's mean and standard deviation, which one outlier would dominate.
        background = background.clip(*np.quantile(background, [0.02, 0.98], axis=0))
        explainer = LimeTabularExplainer(background, mode="regression", random_state=seed)
        explanations = []
        for row in rows:
            explanation = explainer.explain_instance(
                row, score, num_features=len(row), num_samples=LIME_NEIGHBOURS
            )
            explanations.append(
                (
                    np.array([weight for _, weight in sorted(explanation.as_map()[1])]),
                    float(explanation.score),
                )
            )
        return explanations


def _get_row_limit(context: DiagnosisContext, max_count: int) -> int:
    if len(context.features) > _MAX_FEATURES:
        raise PanelUnavailableError(f"This takes too long with over {_MAX_FEATURES} features.")
    return max(MIN_ROW_COUNT, min(max_count, max_count * _FULL_SAMPLE_FEATURES // len(context.features)))


def _get_pools(context: DiagnosisContext, builder: PanelBuilder) -> dict[Side, RowPool]:
    pools: dict[Side, RowPool] = {"source": context.validation} if context.uses_source else {}
    pools["target"] = context.target
    for side, pool in list(pools.items()):
        if len(pool) < MIN_ROW_COUNT:
            builder.add_skip_reason(
                f"Skipped for the {side}: this needs {MIN_ROW_COUNT} rows, and it has {len(pool)}."
            )
            del pools[side]
    return pools


def _add_importances(
    context: DiagnosisContext,
    builder: PanelBuilder,
    measure: str,
    axis_label: str,
    importances: Mapping[Side, Floats],
    sizes: dict[Side, int],
) -> None:
    names = {"source": "source validation", "target": "test"}
    builder.add_text(" and ".join(f"{size:,} {names[side]} rows" for side, size in sizes.items()) + ".")
    for side, values in importances.items():
        for feature, value in zip(context.features, values, strict=True):
            builder.add_measurement(measure, value, side, feature, sizes[side], uses_labels=side == "target")
        if not np.abs(values).max() > 1e-9:
            builder.add_skip_reason(f"On the {side}, no feature makes a difference.")
    if any(np.abs(values).max() > 1e-9 for values in importances.values()):
        series = {str(side): values for side, values in importances.items()}
        with builder.add_bar_chart(
            builder.panel.name, f"{builder.panel.title}: {axis_label}.", context.features, series
        ) as axes:
            axes.set_xlabel(axis_label)


def build_permutation_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` the permutation importance of each feature in `context`."""
    max_count = _get_row_limit(context, _SHUFFLED_ROWS)
    pools = _get_pools(context, builder)
    if not pools:
        return
    use_roc_auc = context.labelled and all(min(pool.class_counts) >= MIN_ROW_COUNT for pool in pools.values())
    builder.panel.uses_target_labels = use_roc_auc
    builder.add_text(
        "One feature at a time is shuffled among the rows. Below 0, the model ranks better without it."
        if use_roc_auc
        else "One feature at a time is shuffled among the rows. Too few are labelled in both classes for "
        "ROC-AUC, so this is how far the score moves."
    )
    importances, sizes = {}, {}
    for side, pool in pools.items():
        x, y = (
            pool.sample_by_class(max_count // 2) if use_roc_auc else (pool.sample_features(max_count), None)
        )
        importances[side] = compute_permutation_importance(context.get_scorer(side), x, y, context.seed)
        sizes[side] = len(x)
    measure = ("roc_auc_lost", "ROC-AUC lost") if use_roc_auc else ("score_change", "mean change in score")
    _add_importances(context, builder, *measure, importances, sizes)
    if use_roc_auc and "target" in importances and builder.panel.charts:
        builder.add_table(
            ["Feature", *(f"ROC-AUC lost, {side}" for side in importances)],
            [
                [context.features[index], *(f"{values[index]:z.3f}" for values in importances.values())]
                for index in np.argsort(importances["target"], kind="stable")
            ],
        )


def build_shap_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` the mean absolute SHAP value of each feature in `context`."""
    max_count, importances, sizes = _get_row_limit(context, _SHAP_ROWS), {}, {}
    for side, pool in _get_pools(context, builder).items():
        x = pool.sample_features(max_count + SHAP_BACKGROUND_ROWS)
        values = compute_shap_values(
            context.get_scorer(side), x[:max_count], x[-SHAP_BACKGROUND_ROWS:], context.seed
        )
        importances[side], sizes[side] = np.abs(values).mean(axis=0), len(values)
    if not importances:
        return
    builder.add_text(f"Each row is explained against up to {SHAP_BACKGROUND_ROWS} rows of its own side.")
    _add_importances(context, builder, "mean_abs_shap", "mean |SHAP| of the score", importances, sizes)
    top_indices = [int(np.argmax(values)) for values in importances.values() if values.max() > 1e-9]
    # Require a clear margin, since a close second could rank first on another sample.
    is_reliable = len(top_indices) == 2 and min(sizes.values()) >= _SHAP_ROWS // 2
    if is_reliable and importances["target"][top_indices[0]] < importances["target"][top_indices[1]] / 2:
        source_feature, target_feature = (context.features[index] for index in top_indices)
        builder.add_finding(
            43,
            f"By SHAP, {source_feature} moves the score most on the source, "
            f"and {target_feature} on the target.",
        )


def build_lime_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` LIME explanations of a few distinct false negatives in `context`."""
    context.require_labels()
    context.require_rows()
    _get_row_limit(context, _LIME_ROWS)
    context.require_threshold()
    if not context.row["fn"]:
        raise PanelUnavailableError(f"The {context.row['threshold_rule']} threshold misses no attack.")
    false_negatives = sample_outcome_rows(context, "fn", 100)
    background = context.target.sample_features(2000)
    false_negatives = false_negatives[
        np.sort(np.unique(false_negatives, axis=0, return_index=True)[1])[:_LIME_ROWS]
    ]
    score = context.get_scorer("target")
    explanations = compute_lime_weights(score, false_negatives, background, context.seed)
    builder.panel.uses_target_labels = True
    builder.add_text(
        f"{len(false_negatives)} of {context.row['fn']:,} missed attacks, "
        "all different. Each gets a linear model "
        f"of {LIME_NEIGHBOURS:,} rows sampled from the target's quartiles. Its R² says how far "
        "to trust it."
    )
    for number, (x, value, (weights, local_r2)) in enumerate(
        zip(false_negatives, score(false_negatives), explanations, strict=True), 1
    ):
        scope = f"missed attack {number}"
        if not np.abs(weights).max() > 1e-9:
            builder.add_skip_reason(f"The score does not vary around {scope}.")
            continue
        builder.add_measurement("local_r2", local_r2, scope, samples=LIME_NEIGHBOURS)
        if local_r2 < _MIN_LOCAL_R2:
            builder.add_skip_reason(f"No linear model fits around {scope}: R² is {local_r2:.2f}.")
            continue
        for feature, weight in zip(context.features, weights, strict=True):
            builder.add_measurement("lime_weight", weight, scope, feature, LIME_NEIGHBOURS)
        caption = (
            f"Missed attack {number}: score {value:.3g}, "
            f"threshold {context.row['threshold']:.3g}, R² {local_r2:.2f}. "
            "Bars to the left make it look benign."
        )
        names = [
            f"{feature} = {context.formatter.format_value(feature, feature_value)}"
            for feature, feature_value in zip(context.features, x, strict=True)
        ]
        with builder.add_bar_chart(f"lime-{number}", caption, names, {"": weights}, max_count=6) as axes:
            axes.set_xlabel("effect on the score")
