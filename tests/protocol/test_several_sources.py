"""`sources = "all-others"`, and the source identifiers that methods receive."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tanbench.api import AdapterSpec, InputError, Transform
from tests.helpers.suites import create_plan, run_suite, write_suite, write_table

ROW_COUNTS = {"a": 1200, "b": 200, "c": 300}
FEATURES = ["u", "v", "w"]
ALL_OTHERS = 'cross\nsources = "all-others"'
LISTED_PAIR = 'cross\npairs = [[["a", "b"], "c"]]'


def write_study(directory, *scenarios, benign_only=(), **study):
    """Write three datasets whose attacks differ. The feature `w` increases with the dataset's index."""
    definitions = ""
    for index, (name, row_count) in enumerate(ROW_COUNTS.items()):
        rng = np.random.default_rng(index)
        y = (rng.random(row_count) < 0.4 * (name not in benign_only)).astype(int)
        u, v, w = rng.normal(size=(3, row_count))
        write_table(directory, name, u=u + y * (2 - index), v=v + y * index, w=w + 10 * index, label=y)
        definitions += f'[datasets.{name}]\nplugin = "feature-table"\nfeatures = {FEATURES}\n'
    return write_suite(
        directory, *scenarios, datasets=definitions, names=list(ROW_COUNTS), mapper='"identity"', **study
    )


def read_rows(directory, subset):
    return pd.read_csv(directory / subset.samples.name / "rows.csv").iloc[subset.rows()]


@pytest.mark.parametrize("benign_only", [(), ("b",)])
def test_result_matches_scikit_learn(tmp_path, benign_only):
    search = '[{ name = "logistic", search = { C = [0.0001, 0.01, 100.0] } }]'
    suite = write_study(tmp_path, ALL_OTHERS, LISTED_PAIR, benign_only=benign_only, classifiers=search)
    results = run_suite(suite).sql("SELECT * FROM results WHERE target = 'c' ORDER BY setting")
    splits = next(
        splits for task, splits in create_plan(suite).studies[0].tasks.values() if task.target.name == "c"
    )
    train = pd.concat(read_rows(tmp_path, subset) for subset in splits.train)
    validation = [read_rows(tmp_path, subset) for subset in splits.validation]
    test = read_rows(tmp_path, splits.test)
    models = [
        make_pipeline(StandardScaler(), LogisticRegression(alpha=alpha, tol=1e-10)).fit(
            train[FEATURES], train.label
        )
        for alpha in (10_000, 100, 0.01)
    ]

    def compute_mean(metric, model, frames):
        return np.mean([metric(rows.label, model.decision_function(rows[FEATURES])) for rows in frames])

    by_source = [rows for rows in validation if rows.label.any()]
    for result, frames in zip(results.itertuples(), ([pd.concat(validation)], by_source), strict=True):
        best = max(models, key=lambda model: compute_mean(roc_auc_score, model, frames))
        assert result.source == "a+b"
        assert result.source_roc_auc == pytest.approx(compute_mean(roc_auc_score, best, frames))
        assert result.roc_auc == pytest.approx(compute_mean(roc_auc_score, best, [test]))
        assert result.average_precision == pytest.approx(compute_mean(average_precision_score, best, [test]))
    assert abs(results.source_roc_auc[0] - results.source_roc_auc[1]) > 0.01


def test_domain_follows_shuffled_rows_through_transform(tmp_path):
    def train_and_record(_params, adaptation):
        records = {}
        for name, rows in (("source", adaptation.source), ("validation", adaptation.validation)):
            means = [rows.x[rows.domain == index, 2].mean() for index in (0, 1)]
            records[name] = np.mean((rows.x[:, 2] > np.mean(means)) == rows.domain)
        return replace(adaptation.classifier.fit(adaptation.source)[-1], records=records)

    spec = AdapterSpec(name="recorder", transform=lambda *_: Transform(), train=train_and_record)
    results = run_suite(write_study(tmp_path, ALL_OTHERS, adapters='["recorder"]'), plugins=spec)
    agreement = results.sql(
        "SELECT (records::JSON ->> 'source')::DOUBLE, (records::JSON ->> 'validation')::DOUBLE FROM epochs"
    )
    assert agreement.to_numpy().tolist() == [[1, 1]] * 3


def test_each_dataset_is_held_out_and_single_source_is_left_out(tmp_path):
    suite = write_study(
        tmp_path, ALL_OTHERS, "cross", classifiers='["mlp"]', adapters='["none", "group-dro", "v-rex"]'
    )
    plan = create_plan(suite).studies[0]
    routes = {
        (cell.task.source_name, cell.task.target.name) for cell in plan.cells if "dro" in cell.method.name
    }
    assert routes == {("b+c", "a"), ("a+c", "b"), ("a+b", "c")}
    assert plan.skipped_cell_counts == {
        f"{name} needs 2 source datasets or more, and this cross task has 1": 6
        for name in ("group-dro", "v-rex")
    }


def test_sources_with_pairs_is_refused(tmp_path):
    with pytest.raises(InputError, match="remove one of them"):
        create_plan(write_study(tmp_path, LISTED_PAIR + '\nsources = "all-others"'))


def test_site_shows_in_domain_score_of_target(tmp_path):
    results = run_suite(write_study(tmp_path, "in", ALL_OTHERS))
    (path,) = results.write_leaderboard(tmp_path / "site").parent.glob("studies/*")
    page = path.read_text(encoding="utf-8")
    means = results.sql("SELECT avg(roc_auc) FROM results GROUP BY scenario ORDER BY scenario DESC").iloc[
        :, 0
    ]
    assert f"<td><b>{means[1] - means[0]:+.3f}</b>" in page.replace("\u2212", "-")
