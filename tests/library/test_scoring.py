"""From unlabelled traffic to alerts."""

import io

import numpy as np
import pandas as pd
import pytest

import tanbench
from tanbench.api import InputError
from tanbench.protocol.alert_rate import compute_recorded_days
from tests.helpers.suites import DATASETS, load_test_samples, plan_suite, run_suite, write_suite, write_table

QUANTILE = '{ name = "target-quantile", alert_rate = 0.02 }'
WEEK = """
[datasets.mine]
plugin = "synthetic-flows"
rows = 70_000
days = 7.0
captures = 168
attack_share = 0.0
covariate_shift = 1.5
capture_by = "day"
"""


@pytest.mark.parametrize("option", ["ignore_labels", "assume_benign"])
def test_the_quantile_rule_meets_its_rate_and_alerts_per_day_is_right(tmp_path, cli, option):
    scenario = 'cross\npairs = [["a", "mine"], ["a", "b"]]\ntarget_split = { by = "time" }'
    suite = write_suite(
        tmp_path, scenario, datasets=f"{DATASETS}{WEEK}{option} = true", names=["a", "b", "mine"],
        classifiers='["logistic", "constant"]', threshold=QUANTILE,
    )  # fmt: skip
    results = run_suite(suite)
    tied, cell = results.sql("FROM results WHERE target = 'mine' ORDER BY method").itertuples()
    assert cell.alert_rate == pytest.approx(0.02, abs=0.004) and tied.alert_rate == 0
    assert cell.alerts_per_day == pytest.approx(cell.alert_rate * 10_000, rel=1e-3)
    assert (
        cell.track == "unlabelled-target"
        and pd.isna([cell.roc_auc, cell.recall, cell.accuracy, cell.tp]).all()
    )
    assert cell.fpr == cell.alert_rate if option == "assume_benign" else pd.isna(cell.fpr)
    assert results.score("logistic", "mine")["alert"].sum() / 7 == pytest.approx(
        cell.alerts_per_day, rel=0.15
    )
    assert (
        results.sql("SELECT min(time) FROM scores WHERE target = 'mine'").iloc[0, 0]
        > 1_704_067_200 + 3.4 * 86400
    )
    assert set(results.sql("FROM rankings")["tasks"]) == {1}
    page = cli("leaderboard", "--format", "markdown", "--workspace", results.workspace.root).stdout
    assert "Recall elsewhere" in page and ("assumed benign" in page) == (option == "assume_benign")


def test_a_flow_that_began_last_week_does_not_stretch_the_day(tmp_path):
    times, durations = [1.7e9 - 7 * 86400, 1.7e9, 1.7e9 + 86400], [7.5 * 86400, 0, 0]
    write_table(tmp_path, "d", time=times, duration=durations, packets=1, bytes=60)
    assert compute_recorded_days(load_test_samples(tmp_path, {"plugin": "flow-table"}).info) == 1


def test_a_week_of_hourly_logs_is_seven_folds(tmp_path):
    suite = write_suite(
        tmp_path, 'loco\npairs = [["a", "mine"]]', datasets=DATASETS + WEEK, names=["a", "mine"]
    )
    assert plan_suite(suite)["fold"].tolist() == [f"2024-01-0{day}" for day in range(1, 8)]


def test_alerts_per_day_speak_of_the_whole_traffic_whatever_max_rows_kept(tmp_path):
    labels = (np.arange(20_000) % 40 == 0).astype(int)
    for name, times in (("a", {"time": 1.7e9 + np.arange(20_000) * 8.64}), ("b", {})):
        write_table(tmp_path, name, value=labels, label=labels, **times)
    table = 'plugin = "feature-table"\nfeatures = ["value"]\nmax_rows = 1000\n'
    datasets = f"[datasets.a]\n{table}[datasets.b]\n{table}ignore_labels = true"
    cell = run_suite(write_suite(tmp_path, "in", "cross", datasets=datasets, mapper='"identity"')).sql(
        "FROM results ORDER BY target"
    )
    assert cell["alert_rate"][0] == 0.5 and cell["alerts_per_day"][0] == pytest.approx(250, rel=1e-3)
    assert pd.isna(cell["alerts_per_day"][1]) and "no times" in cell["caveats"][1]


@pytest.mark.parametrize(
    ("method", "target", "options"),
    [
        ("logistic", "synthetic-office", {"scenario": "cross"}),
        ("xgboost/fine-tune", "synthetic-factory", {"budget": 50}),
        ("mlp/dann/r3", "synthetic-radio", {"fold": "capture-2"}),
    ],
)
def test_scoring_test_rows_gives_stored_scores(quickstart, method, target, options):
    results = tanbench.open(quickstart)
    where = "".join(f" AND {name} = '{value}'" for name, value in options.items())
    stored = results.sql(
        f"FROM scores WHERE method LIKE '{method}%' AND target = '{target}' AND seed = 2025{where}"
    )
    both = stored.merge(results.score(method, target, seed=2025, **options), on=["file", "row"])
    assert len(both) == len(stored) > 300
    for name in ("time", "score", "alert"):
        assert both[f"{name}_x"].tolist() == both[f"{name}_y"].tolist()


def test_several_fits_are_listed_with_how_to_choose(quickstart):
    with pytest.raises(InputError, match=r"(?s)15 fits.*--scenario.*--seed.*2028.*Choose one"):
        tanbench.open(quickstart).score("xgboost", "synthetic-office")


def test_the_command_writes_csv_or_parquet_and_nothing_for_files_that_do_not_fit(quickstart, tmp_path, cli):
    columns = {
        "IN_PKTS": [1, 900],
        "OUT_PKTS": [0, 9],
        "IN_BYTES": [60, 9e5],
        "OUT_BYTES": [0, 9],
        "FLOW_DURATION_MILLISECONDS": [0, 5],
    }
    headers = {
        "L4_SRC_PORT": 1,
        "L4_DST_PORT": 2,
        "PROTOCOL": 6,
        "TCP_FLAGS": 2,
        "FLOW_START_MILLISECONDS": 1704067200123,
    }
    pd.DataFrame(columns | headers).to_csv(tmp_path / "=new.csv", index=False)
    pd.DataFrame(columns).to_csv(tmp_path / "portless.csv", index=False)
    options = ["--workspace", quickstart, "--seed", 2024, "--scenario", "mixed"]
    printed = pd.read_csv(
        io.StringIO(cli("score", "xgboost", "nprobe", "=new.csv", *options, cwd=tmp_path).stdout)
    )
    assert printed[["time", "file", "row", "alert"]].values.tolist() == [
        [1704067200.123, "'=new.csv", row, row == 2] for row in (1, 2)
    ]
    cli("score", "xgboost", "nprobe", "=new.csv", "--out", "out.parquet", *options, cwd=tmp_path)
    assert pd.read_parquet(tmp_path / "out.parquet")["score"].tolist() == pytest.approx(
        printed["score"].tolist()
    )
    refused = cli("score", "xgboost", "nprobe", "portless.csv", *options, cwd=tmp_path, status=2)
    assert "no src_port" in refused.stderr and not refused.stdout
    assert (
        "does not hold scores"
        in cli(
            "score", "xgboost", "nprobe", "=new.csv", "--out", "=new.csv", *options, cwd=tmp_path, status=2
        ).stderr
    )
