"""The statistics of a real run, recomputed from its stored scores."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import f1_score

import tanbench
from tanbench.stats.ranking import Ranking
from tanbench.stats.ranking_groups import create_ranking_groups
from tests.helpers.suites import count_rows, run_suite, write_suite, write_table


@pytest.fixture(scope="module")
def results(quickstart):
    return tanbench.open(quickstart)


def test_comparison_matches_pooled_jackknife_of_stored_scores(results):
    where = "budget = 50 AND target = 'synthetic-office'"
    scores = results.sql(f"FROM scores WHERE {where}")
    # The target is four captures of 1,000 rows each, in time order.
    positions = 1000 * pd.factorize(scores["capture"], sort=True)[0] + scores["row"] - 1
    scores["block"] = positions * 20 // 4000

    def compute_difference(rows):
        return np.subtract(
            *(f1_score(part.attack, part.alert, average="macro") for _, part in rows.groupby("method"))
        )

    by_seed = [rows for _, rows in scores.groupby("seed")]
    differences = list(map(compute_difference, by_seed))
    left_out = [[compute_difference(rows[rows["block"] != block]) for block in range(20)] for rows in by_seed]
    pooled = 19 * np.var(np.mean(left_out, axis=0))
    covariance = max(0, 19 * np.cov(left_out, bias=True)[np.triu_indices(5, 1)].mean())
    # The budget comes from the target, and macro-F1 has a threshold: the covariance counts 6 times.
    variances = np.array([np.var(differences, ddof=1) / 5, pooled + 5 * covariance])
    degrees = variances.sum() ** 2 / (variances**2 / [4, 19]).sum()
    (comparison,) = results.sql(f"FROM comparisons WHERE {where} AND metric = 'f1_macro'").itertuples()
    assert (comparison.method, comparison.control) == (
        "xgboost/fine-tune/source-auc",
        "xgboost/target-only/source-auc",
    )
    assert comparison.difference == pytest.approx(np.mean(differences))
    assert comparison.p == pytest.approx(
        2 * stats.t.sf(abs(np.mean(differences)) / np.sqrt(variances.sum()), degrees), rel=0.01
    )
    assert comparison.wilcoxon_p == pytest.approx(stats.wilcoxon(differences).pvalue)
    compared = results.compare("xgboost/fine-tune", "xgboost/target-only").query(
        "budget == 50 and target == 'synthetic-office'"
    )
    assert compared["p"].item() == pytest.approx(comparison.p)
    assert compared["bootstrap_low"].item() < differences[0] < compared["bootstrap_high"].item()


def test_adapters_and_selectors_are_paired_with_controls(results):
    pairs = results.sql(
        "SELECT DISTINCT method, control FROM comparisons WHERE study = 'adaptation' ORDER BY ALL"
    )
    assert pairs.values.tolist() == [
        ["mlp/dann/r3", "mlp/dann/source-auc"],
        ["mlp/dann/r3", "mlp/none/source-auc"],
        ["mlp/dann/source-auc", "mlp/none/source-auc"],
        ["mlp/mmd/source-auc", "mlp/none/source-auc"],
    ]


def test_rankings_hold_result_means_and_tie_letters(results):
    rankings = results.sql("FROM rankings WHERE scenario = 'in' AND metric = 'f1_macro' ORDER BY position")
    means = results.sql(
        "SELECT avg(f1_macro) AS mean FROM results WHERE scenario = 'in' GROUP BY method ORDER BY 1 DESC"
    )
    assert rankings["mean"].tolist() == pytest.approx(means["mean"].tolist())
    assert rankings["tie_groups"].tolist() == ["a", "a", "b"]


def test_method_with_failed_cells_is_unranked(results):
    cells = results.read_snapshot("flows").cells
    frame = cells.frame.copy()
    frame.loc[(frame["classifier"] == "logistic") & (frame["target"] == "synthetic-office"), "status"] = (
        "failed"
    )
    group = next(
        group for group in create_ranking_groups(replace(cells, frame=frame)) if group.key.scenario == "cross"
    )
    first, _, last = Ranking(group, "f1_macro").entries
    assert (last.method.classifier, last.position, last.coverage) == ("logistic", None, 0.5)
    assert last.mean > first.mean


def test_benign_only_folds_lack_roc_auc_and_count_in_micro_fpr(results):
    folds = results.sql(
        "FROM results WHERE scenario = 'loco' AND adapter = 'none' AND seed = 2024 ORDER BY fold"
    )
    assert folds["roc_auc"].isna().tolist() == [False, False, True] and folds["fpr"].notna().all()
    micro_fpr = results.sql("FROM micro_fpr WHERE method LIKE '%/none/%' AND seed = 2024")["micro_fpr"].item()
    assert micro_fpr == pytest.approx(folds["fp"].sum() / (folds["fp"] + folds["tn"]).sum())


def test_control_must_have_same_classifier_parameters(results):
    cells = results.read_snapshot("flows").cells
    frame = cells.frame.copy()
    frame.loc[(frame["adapter"] == "target-only") & (frame["budget"] == 10), "parameters"] = (
        '{"classifier": {"max_depth": 1}}'
    )
    groups = [group for group in create_ranking_groups(replace(cells, frame=frame)) if group.key.budget]
    assert [len(Ranking(group, "roc_auc").comparisons) for group in groups] == [0, 2]


def test_target_only_is_control_under_source_threshold(tmp_path):
    results = run_suite(
        write_suite(tmp_path, "fine-tune", classifiers=["xgboost"], threshold='"source-f1"', seeds=[1, 2])
    )
    control = results.sql("FROM results WHERE adapter = 'target-only'")
    assert control["roc_auc"].notna().all() and control[["f1", "tp", "alert_rate"]].isna().all(axis=None)
    assert count_rows(results, "comparisons") == 4
    assert tanbench.open(tmp_path / "merged").merge(results.workspace.root).added == 8


def test_micro_fpr_is_null_if_folds_are_missing(tmp_path):
    micro_fpr = run_suite(write_suite(tmp_path, "loco", names=["a"]), shard="1/2").sql("FROM micro_fpr")
    assert micro_fpr["folds"].tolist() == [4] and micro_fpr["micro_fpr"].isna().all()


def test_file_sorted_by_label_gets_interval(tmp_path):
    y = np.arange(4000) < 120
    for name in "ab":
        write_table(tmp_path, name, value=np.random.default_rng(ord(name)).normal(y), label=y.astype(int))
    datasets = "".join(
        f'[datasets.{name}]\nplugin = "feature-table"\nfeatures = ["value"]\n' for name in "ab"
    )
    results = run_suite(
        write_suite(tmp_path, "cross", datasets=datasets, mapper='"identity"', seeds=[1, 2, 3])
    )
    (ranking,) = results.sql("FROM rankings WHERE metric = 'roc_auc'").itertuples()
    assert 0.1 < ranking.high - ranking.low < 0.7


def test_quickstart_has_decided_verdict(results):
    assert {"better", "worse"} & set(results.sql("FROM ranking_comparisons")["verdict"])


def test_real_netflow_results_are_decided(tmp_path):
    """The fixture is a format 1 export of the `netflow` suite's 12 pairs, with 5 seeds and ROC-AUC alone."""
    results = tanbench.open(tmp_path)
    results.merge(Path(__file__).with_name("netflow-pairs.jsonl.zst"))
    for view, total, minimum in (("comparisons", 300, 70), ("ranking_comparisons", 25, 5)):
        verdicts = results.sql(
            f"FROM {view} WHERE study = 'pairs' AND scenario = 'cross' AND metric = 'roc_auc' "
            "AND control LIKE '%/none/%'"
        )["verdict"]
        assert len(verdicts) == total and verdicts.isin(["better", "worse"]).sum() >= minimum


@pytest.mark.parametrize(
    ("metric", "attack_counts", "expected"),
    [
        ("f1_macro", [50] * 4, True),
        ("f1_macro", [2] * 4, False),
        ("f1_macro", [0, 0, 48, 2], False),
        ("fpr", [2] * 4, True),
        ("recall", [2] * 4, False),
    ],
)
def test_task_needs_enough_spread_rows_of_the_metrics_classes(results, metric, attack_counts, expected):
    group = next(group for group in results.read_snapshot("flows").groups if group.key.scenario == "cross")
    blocks = group.cells.blocks.copy()
    blocks[..., 2:] = 0
    blocks[:, :4, 3] = attack_counts
    ranking = Ranking(replace(group, cells=replace(group.cells, blocks=blocks)), metric)
    assert ranking.has_too_few_rows is not expected
    assert np.isfinite(ranking.by_task.margin).all() == expected
