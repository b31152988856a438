import re
from pathlib import Path

import duckdb
import pytest

import tanbench
from tanbench.api import STANDARD_METRICS, InputError
from tanbench.store import schema
from tanbench.store.records import FORMAT, TABLES
from tests.helpers.suites import count_rows, run_suite, write_suite
from tests.helpers.workspaces import assert_views_equal, read_modification_times, read_views, select_column

ROOT = Path(__file__).parents[2]


def test_every_public_column_has_comment_and_every_view_is_documented(original):
    columns = original.sql("FROM duckdb_columns() WHERE schema_name = 'main' AND NOT internal")
    assert len(columns) > 200 and columns["comment"].notna().all()
    table_rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/sql.md").read_text(), re.MULTILINE)
    assert [view for view in set(columns["table_name"]) if f"`{view}`" not in "".join(table_rows)] == []


def test_metrics_view_holds_standard_and_plugin_metrics(original):
    values = original.sql("FROM metrics").pivot(index="cell", columns="metric", values="value")
    cells = original.results.set_index("cell").sort_index()
    (label,) = set(values) - set(STANDARD_METRICS)
    assert values[list(STANDARD_METRICS)].equals(cells[list(STANDARD_METRICS)])
    assert label.startswith("tpr_at_fpr") and (values[label] >= cells.tpr_at_1pct_fpr).all()
    assert select_column(original, "SELECT DISTINCT metric FROM rankings") == ["roc_auc", label]


def test_query_of_one_cell_opens_no_other_cells_scores(results):
    with results.connection() as connection:
        query = "SELECT cell, evaluation, n_test FROM store.cells ORDER BY evaluation"
        (cell, _, expected_count), *others = connection.execute(query).fetchall()
        # DuckDB reads the schema from the first file, so that is the one to query.
        for _, evaluation, _ in others:
            (results.workspace.scores / f"{evaluation}.parquet").write_bytes(b"not Parquet")
        scores = connection.execute("SELECT score FROM scores WHERE cell = ?", [cell]).fetchall()
    assert len(scores) == expected_count


def test_results_count_target_labels_and_scoring_time(original):
    cells = original.results
    assert dict(zip(cells.scenario, cells.labels_used, strict=True)) == {"cross": 0, "fine-tune": 10}
    assert cells.strategy.isna().all() and (cells.scoring_seconds > 0).all()


def test_ranking_comparison_is_mean_of_task_comparisons(original):
    rows = original.sql(
        "SELECT r.difference, avg(c.difference) AS expected, r.tasks, r.seeds, r.verdict, r.seeds_needed "
        "FROM ranking_comparisons r JOIN comparisons c USING (board, metric, method, control) GROUP BY ALL"
    )
    assert rows[["tasks", "seeds"]].to_numpy().tolist() == [[2, 3]] * 2
    assert rows.difference.tolist() == pytest.approx(rows.expected.tolist())
    assert (rows.seeds_needed.dropna() > 3).all() and rows.verdict.notna().all()


def test_moved_workspace_keeps_scores_and_old_storage_version(results):
    assert count_rows(results, "scores") == results.results["n_test"].sum()
    tags = results.sql("SELECT tags FROM duckdb_databases() WHERE path IS NOT NULL").iloc[0, 0]
    assert "v1.0.0" in tags["storage_version"]


@pytest.mark.parametrize("has_format_file", [True, False])
def test_newer_workspace_is_refused_unchanged(results, small_suite, has_format_file):
    root = results.workspace.root
    if has_format_file:
        (root / "format").write_text(str(FORMAT + 1))
    with duckdb.connect(results.workspace.database) as connection:
        connection.execute("UPDATE store.meta SET format = format + 1")
    before = read_modification_times(root)
    for command in (
        lambda: run_suite(small_suite, root, seeds=4),
        lambda: tanbench.open(root).results,
        lambda: tanbench.open(root).clean(),
    ):
        with pytest.raises(InputError, match="newer tanbench"):
            command()
    assert read_modification_times(root) == before


def test_tables_change_only_with_format():
    columns = "".join(
        f"{kind}.{name} {sql_type}\n"
        for kind, record_type in TABLES.items()
        for name, sql_type in schema.get_column_types(record_type).items()
    )
    assert columns == (Path(__file__).parent / f"format-{FORMAT}.txt").read_text()


def test_changed_views_are_recreated_with_statistics(results, original):
    with duckdb.connect(results.workspace.database) as connection:
        connection.execute("UPDATE store.meta SET views = 'older'; DROP VIEW rankings")
    assert_views_equal(read_views(results), read_views(original))


def test_sql_cannot_change_results(results):
    with pytest.raises(InputError, match="read-only"):
        results.sql("DELETE FROM store.cell")


def test_clean_frees_cached_traffic_and_keeps_labels_and_user_files(results, tmp_path):
    root, key = results.workspace.root, "a" * 24
    user_files = [root / "fits/notes.txt", root / f"labels/{key}/labels.csv", root / "labels/.a.partial"]
    for path in user_files:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    needed = {path for name in ("tables", "samples", "fits") for path in (root / name).iterdir()}
    datasets = '[datasets.a]\nplugin = "synthetic-flows"\nrows = 100'
    tanbench.plan(write_suite(tmp_path, "in", datasets=datasets, names='["a"]'), workspace=root, quiet=True)
    freed = results.clean()
    assert {kind: count for kind, (count, _) in freed.items() if count} == {"tables": 1, "samples": 1}
    assert all(path.exists() for path in needed)
    results.remove(suite="suite")
    results.clean(history=True)
    assert not list(results.workspace.tables.iterdir())
    assert list(results.workspace.fits.iterdir()) == user_files[:1]
    assert all(path.exists() for path in user_files)


def test_clean_keeps_parent_models_of_listed_cells(tmp_path):
    for depth in (1, 2):
        classifiers = f'[{{ name = "xgboost", max_depth = {depth}, n_estimators = 2 }}]'
        suite = write_suite(tmp_path, 'fine-tune\nadapters = ["fine-tune"]', classifiers=classifiers)
        results = run_suite(suite)
    freed = results.clean(history=True)
    assert {kind: count for kind, (count, _) in freed.items() if count} == {"models": 4, "scores": 2}
    assert len(list(results.workspace.fits.iterdir())) == 4


def test_clean_keeps_models_of_plan_that_is_not_ingested_yet(results, small_suite):
    root = results.workspace.root
    run_suite(small_suite, root, seeds=1)
    plan = results.workspace.list_plan_files()[0]
    (results.workspace.pending_directory / f"plan-{10**19}-0").write_bytes(plan.read_bytes())
    models = read_modification_times(results.workspace.fits)
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match="not in the database yet"):
        patch.setattr("tanbench.store.ingest.ingest_pending_results", lambda _: False)
        results.clean(history=True)
    assert read_modification_times(results.workspace.fits) == models
