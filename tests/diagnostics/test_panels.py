from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn import metrics
from sklearn.calibration import calibration_curve

from tanbench.api import sigmoid
from tanbench.diagnostics import optional_dependencies, worker
from tanbench.diagnostics.context import DiagnosisContext, LabelledScores
from tanbench.diagnostics.feature_values import FeatureFormatter
from tanbench.diagnostics.panels.domain_distance import compute_domain_distances
from tanbench.diagnostics.panels.score_curves import compute_curve_points, compute_reliability_bins
from tanbench.diagnostics.results import format_percent
from tests.helpers.diagnoses import get_findings_text, get_values, load_context
from tests.helpers.suites import run_suite, write_suite

PANEL_NAMES = [name for steps in worker.SECTIONS.values() for name, _, _ in steps]
FAST_PANEL_NAMES = [name for name in PANEL_NAMES if name not in ("tsne", "umap", "shap")]


def to_frame(subset):
    samples, rows = subset.samples, subset.rows()
    table = pd.DataFrame(samples.column("x")[rows], columns=samples.info.features)
    return table.assign(y=samples.column("attack")[rows])


def query_scores(results, context):
    return results.sql("FROM scores WHERE cell = ?", [context.row["cell"]])


def test_shift_panel_reports_shifted_feature(create_context, build_panel):
    context = create_context("shifted")
    panel = build_panel(context, "shift")
    source = to_frame(context.cell.splits.train[0])
    target = to_frame(context.cell.splits.test)
    assert "The most shifted feature is moved" in get_findings_text(panel)
    for label, scope in enumerate(("benign", "attack")):
        for feature in ("signal", "moved"):
            expected = ks_2samp(source[source.y == label][feature], target[target.y == label][feature])
            assert get_values(panel, "ks_distance", scope)[feature] == pytest.approx(expected.statistic)
            assert get_values(panel, "ks_p", scope)[feature] == pytest.approx(
                expected.pvalue, abs=0, rel=1e-6
            )
        assert get_values(panel, "ks_distance", scope)["flat"] is None
    assert all(record["uses_target_labels"] == (record["scope"] != "all") for record in panel.measurements)


def test_no_shift_is_reported_in_domain(create_context, build_panel):
    context = create_context("origin")
    assert not build_panel(context, "shift").findings
    assert get_values(build_panel(context, "gap"), "mmd2", "features")[None] == pytest.approx(0, abs=0.01)


def test_shortcut_is_reported_for_source_only(create_context, build_panel):
    panel = build_panel(create_context("shifted"), "shortcuts")
    assert (
        get_findings_text(panel)
        == "On the source, port alone nearly determines the label (balanced accuracy 1.000)."
    )
    assert not panel.findings[0][1]["uses_target_labels"]
    assert get_values(panel, "balanced_accuracy", "source")["<i>$noise$"] == pytest.approx(0.5, abs=0.1)


def test_a_constant_feature_is_listed(create_context, build_panel):
    assert build_panel(create_context("shifted"), "constants").tables[0].rows == [
        ["flat", "always 7", "always 7"]
    ]


def test_duplicate_fractions_match_pandas(create_context, build_panel):
    context = create_context("duplicated")
    panel = build_panel(context, "duplicates")
    source = to_frame(context.cell.splits.train[0])
    target = to_frame(context.cell.splits.test)
    groups = target.groupby(context.features).y
    joined = target.merge(source, "left", context.features, suffixes=("", "_source"))
    expected = {
        "seen_share": joined.y_source.notna().mean(),
        "both_labels_share": (groups.transform("nunique") == 2).mean(),
        "error_floor": np.minimum(groups.sum(), groups.size() - groups.sum()).sum() / len(target),
        "contradicted_share": (joined.y_source == 1 - joined.y).mean(),
    }
    assert min(expected.values()) > 0.05
    assert {name: get_values(panel, name, "target")[None] for name in expected} == pytest.approx(expected)


def test_curves_match_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=500)
    scored = LabelledScores(rng.normal(y).round(1) + 0.01, y)
    fpr, recall, precision = compute_curve_points(scored)
    roc = metrics.roc_curve(y, scored.scores, drop_intermediate=False)
    assert fpr == pytest.approx(roc[0][1:]) and recall == pytest.approx(roc[1][1:])
    assert precision == pytest.approx(metrics.precision_recall_curve(y, scored.scores)[0][-2::-1])
    observed, predicted = calibration_curve(y, sigmoid(scored.scores), n_bins=10, strategy="uniform")
    actual = compute_reliability_bins(scored)
    assert actual[0] == pytest.approx(predicted) and actual[1] == pytest.approx(observed)
    assert actual[2].sum() == 500


def test_f1_lost_is_relative_to_optimal_threshold(results, create_context, build_panel):
    context = create_context("shifted")
    panel, rows = build_panel(context, "thresholds"), query_scores(results, context)
    precision, recall, _ = metrics.precision_recall_curve(rows.attack, rows.score)
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12))
    lost = best - metrics.f1_score(rows.attack, rows.alert)
    assert lost > 0.05 and get_values(panel, "f1_lost", "source-f1")[None] == pytest.approx(lost)
    assert (
        f"flags {format_percent(rows.alert[~rows.attack].mean())} of benign target traffic"
        in get_findings_text(panel)
    )


@pytest.mark.parametrize("scenario", ["cross", "loco"])
def test_false_alarms_by_capture_match_the_stored_scores(results, create_context, build_panel, scenario):
    panel = build_panel(create_context("shifted", scenario=scenario), "captures")
    benign = results.sql(
        "FROM scores WHERE scenario = ? AND target = 'shifted' AND method LIKE 'logistic/%' AND seed = 1 "
        "AND NOT attack",
        [scenario],
    )
    expected = benign.groupby("capture").alert.mean()
    assert get_values(panel, "fpr", "source-f1") == pytest.approx(expected.to_dict())
    assert get_values(panel, "specificity", "source-f1") == pytest.approx((1 - expected).to_dict())
    assert get_values(panel, "micro_fpr", "source-f1")[None] == pytest.approx(benign.alert.mean())


def test_false_negatives_differ_in_predictive_feature(create_context, build_panel):
    context = create_context("duplicated")
    source, (rows, scores) = to_frame(context.cell.splits.train[0]), context.cell.test
    x, y = (context.cell.task.target.column(name)[rows] for name in ("x", "attack"))
    x, is_alert = x[:, context.features.index("signal")], scores >= context.row["threshold"]
    expected = (x[(y == 1) & ~is_alert].mean() - x[(y == 1) & is_alert].mean()) / source.signal.std(ddof=0)
    panel = build_panel(context, "missed")
    assert get_values(panel, "missed_minus_caught", "target")["signal"] == pytest.approx(expected, rel=1e-5)
    assert "differ most from caught ones in" in get_findings_text(panel)
    (row,) = (row for row in panel.tables[0].rows if row[0] == "signal")
    assert row[1].split()[0] == f"{np.median(x[(y == 1) & ~is_alert]):.3g}"


def test_categorical_features_are_not_averaged(create_context, build_panel):
    context = create_context("duplicated")
    context.formatter = FeatureFormatter(categorical=["port"])
    panel = build_panel(context, "missed")
    assert set(get_values(panel, "missed_minus_caught", "target")) == set(context.features) - {"port"}
    assert "443 (100%) when caught" in get_findings_text(panel)


def test_split_bias_compares_random_split_with_pooled_folds(results, create_context, build_panel):
    panel = build_panel(create_context("shifted"), "optimism")
    rows = results.sql("FROM scores WHERE target = 'shifted' AND method LIKE 'logistic/%'")
    expected = {
        scenario: np.mean(
            [
                metrics.f1_score(seed_rows.attack, seed_rows.alert, average="macro")
                for _, seed_rows in scenario_rows.groupby("seed")
            ]
        )
        for scenario, scenario_rows in rows.groupby("scenario")
    }
    assert get_values(panel, "f1_macro", "loco")[None] == pytest.approx(expected["loco"])
    assert get_values(panel, "f1_macro", "optimism")[None] == pytest.approx(
        expected["cross"] - expected["loco"]
    )


def test_marked_epochs_match_the_epochs_view(results, create_context, build_panel):
    context = create_context("radio", "mlp/dann/r3")
    panel = build_panel(context, "epochs")
    epochs = results.sql("FROM epochs WHERE fit = ? ORDER BY epoch", [context.row["fit"]]).set_index("epoch")
    assert {
        record["scope"]: record["value"] for record in panel.measurements if record["measure"] == "epoch"
    } == {
        "chosen": context.row["selected_epoch"],
        "most confused": (epochs.domain_accuracy - 0.5).abs().round(9).idxmin(),
        "oracle": epochs.target_roc_auc.idxmax(),
        "last": 8,
    }
    assert get_values(panel, "domain_accuracy", "last")[None] == epochs.domain_accuracy[8]
    assert len(panel.charts) == 3


def test_replayed_selector_matches_run_with_same_delta(results, create_context, build_panel):
    stored = results.sql("FROM results WHERE adapter = 'dann'").astype({"seed": str})
    stored = stored.set_index(["selector", "seed"])
    assert not stored.selected_epoch["loose"].equals(stored.selected_epoch["r3"])
    replayed = build_panel(create_context("radio", "mlp/dann/r3"), "delta")
    assert get_values(replayed, "epoch", "r3 at 0.05") == stored.selected_epoch["loose"].to_dict()
    assert get_values(replayed, "roc_auc", "r3 at 0.05") == pytest.approx(stored.roc_auc["loose"].to_dict())
    gain = build_panel(create_context("radio", "mlp/dann/loose"), "selector")
    expected = stored.roc_auc["loose"] - stored.roc_auc["source-auc"]
    assert get_values(gain, "roc_auc_gain", "loose") == pytest.approx(expected.to_dict())
    assert get_values(gain, "oracle_gap", "loose") == pytest.approx(stored.regret["loose"].to_dict())


def test_the_embedding_before_adaptation_is_the_controls(create_context, build_panel):
    adapted = create_context("radio", "mlp/dann/r3")
    control = create_context("radio", "mlp/none/source-auc")
    actual = build_panel(adapted, "gap")
    for scope, context in (("embedding before", control), ("embedding after", adapted)):
        sides = ((context.source, "source"), (context.target, "target"))
        a, b = (
            context.checkpoint.embed(context.fitted.scaler(pool.sample_features(1000)), side)
            for pool, side in sides
        )
        assert get_values(actual, "swd", scope)[None] == pytest.approx(
            compute_domain_distances(a, b, context.seed).swd
        )


def test_unlabelled_target_skips_panels_that_need_labels(create_context, build_panel):
    context = create_context("unlabelled")
    panels = {name: build_panel(context, name) for name in FAST_PANEL_NAMES}
    for panel in panels.values():
        assert not panel.uses_target_labels
        assert not any(record["uses_target_labels"] for record in panel.measurements)
    for name in ("ranking", "reliability", "missed", "families", "lime", "optimism"):
        assert panels[name].reasons == ["The target has no labels."] and not panels[name].charts
    assert "moved" in get_findings_text(panels["shift"])
    assert f"flags {format_percent(context.row['alert_rate'])} of target traffic" in get_findings_text(
        panels["thresholds"]
    )
    assert get_values(panels["thresholds"], "fpr", "source-f1") == {None: None}


def test_single_class_target_skips_ranking_and_reports_fpr(create_context, build_panel):
    context = create_context("benign")
    panels = {name: build_panel(context, name) for name in FAST_PANEL_NAMES}
    assert panels["ranking"].reasons == ["Every test row is benign."]
    assert "attack class" in panels["shift"].reasons[0] and panels["shift"].charts
    assert get_values(panels["thresholds"], "fpr", "source-f1")[None] == context.row["fpr"]
    assert get_values(panels["thresholds"], "f1", "source-f1") == {None: None}


def test_missing_threshold_skips_panels_without_errors(build_panel, tmp_path):
    scenario = 'fine-tune\npairs = [["a", "b"]]\nadapters = ["target-only"]'
    results = run_suite(write_suite(tmp_path, scenario, threshold='"source-f1"'))
    context = load_context(results)
    # The projections are slow, use no threshold, and read the same feature spaces as `gap`.
    panels = {name: build_panel(context, name) for name in PANEL_NAMES if name not in ("tsne", "umap")}
    for name in ("flows", "scores", "thresholds", "captures", "missed", "families", "lime"):
        assert "no source-f1 threshold" in panels[name].reasons[0], name


def test_too_few_rows_skip_panels(create_context, build_panel):
    context = create_context("tiny")
    panels = {name: build_panel(context, name) for name in (*FAST_PANEL_NAMES, "tsne")}
    for name in ("gap", "shift", "tsne", "ranking", "scores", "reliability", "constants"):
        assert "needs 10" in panels[name].reasons[0] and not panels[name].charts, name


def test_constant_model_is_reported(create_context, build_panel):
    context = create_context("shifted", "constant")
    assert "the same score" in get_findings_text(build_panel(context, "scores"))
    panel = build_panel(context, "permutation")
    assert "On the target, no feature makes a difference." in panel.reasons and not panel.charts


def test_missing_extra_reports_install_command(create_context, build_panel, monkeypatch):
    monkeypatch.setattr(optional_dependencies, "find_spec", lambda _: None)
    context = create_context("duplicated")
    for name in ("umap", "shap", "lime"):
        assert "pip install 'tanbench[explain]'" in build_panel(context, name).reasons[0]
    assert build_panel(context, "permutation").charts


def test_untrusted_model_skips_only_panels_that_load_it(create_context, build_panel, monkeypatch, tmp_path):
    owner_context = create_context("shifted")
    expected = build_panel(owner_context, "gap").measurements
    monkeypatch.setenv("TANBENCH_KEY_FILE", str(tmp_path / "key"))
    context = DiagnosisContext(replace(owner_context.diagnosis_target, cell=replace(owner_context.cell)))
    assert "another user's key signed it" in build_panel(context, "permutation").reasons[0]
    assert get_values(build_panel(context, "gap"), "mmd2", "features")[None] == pytest.approx(
        expected[0]["value"]
    )


def test_failed_panel_discards_its_measurements(create_context, monkeypatch, tmp_path):
    def build_failing_panel(_context, builder):
        builder.add_measurement("half", 1)
        raise ValueError("oops")

    steps = [("first", "", build_failing_panel), ("second", "", worker.data_leakage.build_constants_panel)]
    monkeypatch.setattr(worker, "SECTIONS", {"": steps})
    first, second, _ = worker.build_panels(create_context("shifted").diagnosis_target, (), tmp_path)
    assert (first.error, first.measurements) == ("ValueError: oops", []) and second.measurements


def test_format_percent_never_rounds_to_0_or_100():
    fractions = [0, 0.0004, 0.1, 0.9996, 1]
    assert list(map(format_percent, fractions)) == ["0%", "under 0.1%", "10%", "over 99.9%", "100%"]
