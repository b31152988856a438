"""The numbers and commands on a ranking group's page, against the commands and views that they mirror."""

import html
import json
import re
import shlex
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest

import tanbench
from tanbench.report.comparison import compare_methods
from tanbench.report.group_notes import get_method_warnings
from tanbench.report.leaderboard import format_verdict
from tanbench.report.site.family_tables import iterate_family_tables
from tanbench.report.site.head_to_head import compute_pair_limits, render_pair_script
from tanbench.report.site.heat_cells import create_heat_cell
from tanbench.report.site.row_verdicts import collect_row_verdicts
from tanbench.stats import pairwise
from tanbench.stats.ranking import Ranking
from tests.helpers.exports import ExportBuilder
from tests.helpers.suites import run_suite, write_suite


@pytest.fixture(scope="module")
def mixed_track_results(tmp_path_factory):
    """A labelled-target board that includes source-only controls, and a classifier with failed cells."""
    scores = {("oak", "plain"): 0.7, ("elm", "plain"): 0.69, ("oak", "tuned"): 0.8, ("elm", "tuned"): 0.7}
    pairs = [("east", "west"), ("west", "east"), ("north", "west")]
    export = ExportBuilder(blocks=20).add_cells("s", "cross", pairs, scores, noise=0.05)
    export.add_cells("s", "cross", pairs, {("ash", "tuned"): 0.6}, noise=0.05, failed={("ash", 0)})
    return export.merge_into_workspace(tmp_path_factory.mktemp("mixed-track"))


def get_group(snapshot, study, track):
    return next(group for group in snapshot.groups if (group.key.study, group.key.track) == (study, track))


def format_expected_row(comparison):
    bounds = (comparison.difference, comparison.low, comparison.high)
    integers = [int(f"{value:.4f}".replace(".", "")) for value in bounds]
    return [*integers, f"{comparison.p_holm:.3g}", format_verdict(comparison)]


@pytest.mark.parametrize("metric", ["roc_auc", "fpr"])
def test_every_pair_equals_compare_command(mixed_track_results, metric, monkeypatch):
    monkeypatch.setattr(pairwise, "_BATCH_CELL_COUNT", 40)
    snapshot = mixed_track_results.read_snapshot()
    ranking = Ranking(get_group(snapshot, "s", "labelled-target"), metric)
    script = render_pair_script(ranking, {entry.index: entry.method.name for entry in ranking.entries})
    data = json.loads(script.decode().partition(" = ")[2].rstrip(";\n"))
    assert len(data["pairs"]) == 10
    for (i, first), (j, second) in combinations(enumerate(data["methods"]), 2):
        (expected,) = compare_methods(snapshot, mixed_track_results.workspace, (first, second), metric, 0)
        rows = data["pairs"][f"{i},{j}"]
        assert [row and [*row[:4], data["verdicts"][row[4]]] for row in rows] == [
            comparison and format_expected_row(comparison)
            for comparison in (*expected.comparisons, expected.mean)
        ]
        assert [
            row[5:] or [data["means"][i][task], data["means"][j][task]] for task, row in enumerate(rows[:-1])
        ] == [[f"{extras['mean_a']:.3f}", f"{extras['mean_b']:.3f}"] for extras in expected.extras]


@pytest.mark.parametrize(
    ("group_count", "shape", "expected"),
    [
        (5, (10, 12, 5), (80, 12)),
        (1, (60, 42, 20), (80, 2)),
        (14, (60, 12, 10), (80, 1)),
        (1, (5000, 4, 5), (80, 12)),
        (10, (100, 100, 1), (26, 1)),
    ],
)
def test_pair_limits_drop_metrics_before_methods(group_count, shape, expected):
    group = SimpleNamespace(
        index=np.empty(shape, bool),
        methods=range(shape[0]),
        key=SimpleNamespace(labelled=True),
        settings=SimpleNamespace(headline_metrics=["roc_auc", "fpr"]),
    )
    limits = compute_pair_limits([group] * group_count, 12)
    assert (limits.method_count, limits.metric_count) == expected


def test_row_verdicts_cover_controls_ties_and_gaps(results):
    def get_labels(study, track):
        ranking = Ranking(get_group(results.read_snapshot([study]), study, track), "roc_auc")
        rows = collect_row_verdicts(ranking, ranking.entries)
        return [[(verdict.label, verdict.control) for verdict in row] for row in rows]

    labels = get_labels("study", "unlabelled-target")
    assert labels[:2] == [[("ranked first", None)], [("tied with the first", None)]]
    assert labels[4:] == [
        [("behind the first", None)],
        [("worse", "ash/plain/best"), ("behind the first", None)],
    ]
    assert get_labels("gaps", "source-only")[1] == [("not ranked: 83% coverage", None)]
    assert get_labels("one-seed", "source-only")[1] == [("too few seeds to tell", None)]


def test_warnings_list_failures_then_most_frequent_flag(tmp_path):
    export = ExportBuilder()
    options = {"source_roc_auc": 0.6, "failed": {("oak", 0)}}
    export.add_cells("s", "cross", [("east", "west")], {("oak", "plain"): 0.3}, **options)
    export.add_cells("s", "cross", [("west", "east")], {("oak", "plain"): 0.8}, **options)
    (group,) = export.merge_into_workspace(tmp_path).read_snapshot().groups
    assert get_method_warnings(group) == [["2 failed", "weak on source", "below chance (1/2)"]]


@pytest.mark.parametrize(
    ("value", "expected"), [(0.874, ".87"), (-0.12, "-.12"), (-0.001, ".00"), (0.999, "1"), (10.5, "10.50")]
)
def test_compact_cell_text(value, expected):
    assert create_heat_cell(value, (0, 1), "").compact_text == expected


@pytest.fixture(scope="module")
def trained_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    classifiers = '["constant", { name = "logistic", label = "my model [1]" }]'
    return run_suite(write_suite(directory, "cross", classifiers=classifiers, seeds="[7, 3]"))


def test_family_recall_equals_sql_view(trained_results):
    snapshot = trained_results.read_snapshot()
    (group,) = snapshot.groups
    expected = trained_results.sql(
        "SELECT target, method, family, avg(recall) AS recall FROM family_recall GROUP BY ALL"
    ).set_index(["target", "method", "family"])["recall"]
    actual = {
        (table.target, group.methods[index].name, family): cell.value
        for table in iterate_family_tables(group, snapshot.family_counts, [1, 0])
        for index, (_, cells) in table.rows.items()
        for family, cell in zip(table.row_counts, cells, strict=True)
    }
    assert actual == pytest.approx(expected.to_dict()) and expected.nunique() > 2


def test_printed_commands_reproduce_one_method(trained_results, cli, tmp_path):
    site = trained_results.write_leaderboard(tmp_path / "site").parent
    (page,) = (path.read_text(encoding="utf-8") for path in site.glob("boards/*.html"))
    commands = html.unescape(re.search(r'<div id="reproduce">.*?<pre>(.*?)</pre>', page, re.DOTALL)[1])
    (tmp_path / "suite.toml").write_bytes((trained_results.workspace.root.parent / "suite.toml").read_bytes())
    _, leaderboard = (cli(*shlex.split(line)[1:], cwd=tmp_path) for line in commands.splitlines())

    query = "SELECT * EXCLUDE (origin, scoring_seconds) FROM results WHERE classifier LIKE ? ORDER BY ALL"
    reproduced = tanbench.open(tmp_path / "results").sql(query, ["%"])
    assert len(reproduced) == 4 and reproduced.equals(trained_results.sql(query, ["my model%"]))
    assert re.search(r"scores <b>([\d.]+)</b>", page)[1] in leaderboard.stdout
