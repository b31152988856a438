"""The scenario `active`: a strategy sees only the labels that it asked for, and each one counts."""

import numpy as np
import pandas as pd
import pytest

import tanbench
from tanbench.api import Checkpoint, Labelled, Queries, StrategySpec, Streams
from tanbench.protocol.active_learning import SingleClassModel, run_query_loop
from tanbench.store.model_store import ModelStore

STRATEGIES = ["random", "margin", "core-set", "top-alerts", "diverse-margin"]


def generate_frame(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(400, 3))
    label = (x[:, 0] + 0.3 * rng.normal(size=400) > 0.5) * 1
    frame = pd.DataFrame(x, columns=list("abc"))
    return frame.assign(
        label=label, family=np.where(label, "scan", ""), capture="monday", time=np.arange(400)
    )


def run_active(workspace, frame, *other_scenarios, **keys):
    """Return the results, and each method's queried rows. Blocks keep the split independent of labels."""
    scenario = {"kind": "active", "budgets": [25, 40], "strategies": STRATEGIES, **keys}
    study = {
        "name": "s",
        "datasets": ["own", "other"] if "pairs" in keys else ["own"],
        "mapper": "identity",
        "seeds": [1],
        "classifiers": [{"name": "extra-trees", "n_estimators": 10}],
        "metrics": ["f1_macro"],
        "split": {"by": "block"},
        "scenario": [scenario, *other_scenarios],
    }
    suite = {"name": "s", "datasets": {"own": frame, "other": generate_frame(1)}, "study": [study]}
    tanbench.run(suite, workspace=workspace, quiet=True, jobs=1)
    results = tanbench.open(workspace)
    fits = results.sql("SELECT DISTINCT method, fit FROM results WHERE scenario = 'active' AND status = 'ok'")
    models = ModelStore(results.workspace)
    return results, {method: list(models.load(fit).queried_samples) for method, fit in fits.to_numpy()}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return run_active(tmp_path_factory.mktemp("active"), generate_frame(), {"kind": "in"})


def test_every_label_counts_and_no_test_row_is_queried(reference):
    results, queries = reference
    cells = results.sql("FROM results WHERE scenario = 'active'")
    assert len(cells) == 10 and cells["labels_used"].tolist() == cells["budget"].tolist()
    test_rows = results.sql("SELECT list_sort(list(row - 1)) AS rows FROM scores GROUP BY cell")["rows"]
    assert len(test_rows) == 11 and len(set(map(tuple, test_rows))) == 1
    for rows in queries.values():
        assert len(set(rows)) == 40 and set(rows).isdisjoint(test_rows[0])


def test_queries_ignore_unpaid_labels_test_rows_families_and_captures(reference, tmp_path):
    results, queries = reference
    frame = generate_frame()
    is_unpaid = ~frame.index.isin(np.concatenate(list(queries.values())))
    frame.loc[is_unpaid, "label"] = 1 - frame["label"]
    frame.loc[results.sql("SELECT DISTINCT row - 1 AS i FROM scores")["i"], list("abc")] *= -3
    frame = frame.assign(family=np.where(frame["label"], "other", ""), capture="tuesday")
    assert run_active(tmp_path, frame)[1] == queries


def test_smaller_budget_is_a_prefix_and_noise_changes_the_model(reference, tmp_path):
    queries = run_active(tmp_path / "short", generate_frame(), budgets=[25])[1]
    assert queries == {method: rows[:25] for method, rows in reference[1].items()}
    noisy, noisy_queries = run_active(
        tmp_path / "noisy", generate_frame(), label_noise=0.5, strategies=["random"]
    )
    assert noisy_queries.items() <= reference[1].items()
    query = "SELECT roc_auc FROM results WHERE strategy = 'random' AND budget = 40"
    assert noisy.sql(query).iloc[0, 0] < reference[0].sql(query).iloc[0, 0] - 0.1


def test_source_model_guides_the_first_batch(tmp_path):
    frame = generate_frame()
    queries = run_active(tmp_path, frame, pairs=[["other", "own"]], strategies=["top-alerts"])[1]
    attack_fractions = {
        method.split("/")[1]: frame["label"][rows[:20]].mean() for method, rows in queries.items()
    }
    assert attack_fractions["fine-tune"] > 0.8 > 0.6 > attack_fractions["target-only"]


def test_leaderboard_has_learning_curves_and_labels_needed(reference, tmp_path):
    results = reference[0]
    text = results.write_leaderboard(tmp_path, format="markdown").read_text()
    assert list(tmp_path.glob("figures/*budgets*.svg"))
    scores = results.sql("SELECT strategy, budget, f1_macro FROM results ORDER BY budget DESC")
    target = 0.95 * scores["f1_macro"][scores["strategy"].isna()].item()
    table = text[text.index("labels needed to reach 95%") :]
    for strategy, curve in scores.groupby("strategy"):
        reached = curve["budget"][(curve["f1_macro"] >= target).cummin()]
        assert f"/{strategy} | {f'{reached.min():.0f}' if len(reached) else 'over 40'} |" in table


@pytest.mark.parametrize(("pool_ends", "label_counts"), [((), [3, 6]), ((10,), [9, 12])])
def test_pseudo_labels_replace_every_label_beyond_the_budget(pool_ends, label_counts):
    pool = Labelled(np.arange(30, dtype=np.float32)[:, None], np.arange(30) % 2)
    strategy = StrategySpec(
        name="sequential",
        select_rows=lambda _, context: len(context.queried) + np.arange(context.count),
        predict_labels=lambda _params, _labelled, x, _streams: np.zeros(len(x), int),
    )
    queries = Queries(pool=None, budget=6, budgets=(3, 6), first_batch_size=4, batch_size=4)

    def train(labelled):
        return Checkpoint(SingleClassModel(0), {"rows": len(labelled), "attacks": labelled.y.sum()})

    models, _ = run_query_loop(strategy, None, queries, pool, Streams((0,)), train, pool_ends)

    row_count = 26 if pool_ends else 30
    assert [model.records for model in models] == [
        {"rows": row_count, "attacks": count // 2, "labels": count} for count in label_counts
    ]
    models, _ = run_query_loop(
        strategy, None, queries, pool, Streams((0,)), train, pool_ends, has_source=True
    )
    assert [model.records["rows"] for model in models] == label_counts
