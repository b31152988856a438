"""A workspace and an export of format 2 open whole."""

import json
from pathlib import Path

import duckdb

import tanbench
from tanbench.store.records import FORMAT
from tests.helpers.workspaces import assert_views_equal, read_views


def read_columns(format_version):
    lines = (Path(__file__).parent / f"format-{format_version}.txt").read_text().splitlines()
    return {line.split()[0] for line in lines}


ADDED_COLUMNS = [name.split(".") for name in read_columns(FORMAT) - read_columns(2)]


def test_upgraded_workspace_has_equal_views(results, original):
    with duckdb.connect(results.workspace.database) as connection:
        for table, column in ADDED_COLUMNS:
            connection.execute(f"ALTER TABLE store.{table} DROP COLUMN {column}")
        connection.execute("UPDATE store.meta SET format = 2")
    results.workspace.format_version_file.write_text("2\n")
    assert_views_equal(read_views(results), read_views(original))
    assert results.workspace.format_version_file.read_text() == f"{FORMAT}\n"
    assert results.sql("SELECT title FROM store.study")["title"].isna().all()


def test_export_merges_whole(original, tmp_path):
    path = tmp_path / "export.jsonl"
    original.export(path)
    header, *lines = map(json.loads, path.read_text().splitlines())
    header["tanbench"]["format"] = 2
    for line in lines:
        for table, column in ADDED_COLUMNS:
            line.get(table, {}).pop(column, None)
    path.write_text("".join(f"{json.dumps(line)}\n" for line in (header, *lines)))
    merged = tanbench.open(tmp_path / "merged")
    merged.merge(path)
    query = "SELECT * EXCLUDE (origin) FROM results ORDER BY cell"
    assert len(merged.sql(query)) == 18 and merged.sql(query).equals(original.sql(query))
