"""What the repository publishes keeps working: its exports, and the examples in its manual."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import tanbench
from tanbench.store.exchange.export_files import read_lines

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "leaderboard/README.md"]


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("export", sorted(ROOT.glob("leaderboard/*/*.jsonl*")), ids=lambda path: path.name)
def test_published_export_merges_with_same_numbers(export, tmp_path, monkeypatch):
    monkeypatch.setattr("tanbench.store.derived_tables.fill_derived_tables", lambda _: None)
    results = tanbench.open(tmp_path)
    results.merge(export)
    lines = [json.loads(line) for line in read_lines(export)]
    cells, evaluations, methods = (
        pd.DataFrame([line[kind] for line in lines if kind in line]).set_index("key")
        for kind in ("cell", "evaluation", "method")
    )
    expected = cells.join(evaluations, on="evaluation").assign(method=cells.method.map(methods.method))
    columns = ["method", "seed", "n_test", "roc_auc", "average_precision", "f1_macro", "fpr"]
    assert len(expected)
    pd.testing.assert_frame_equal(
        results.results.set_index("cell").sort_index()[columns],
        expected.sort_index()[columns],
        check_dtype=False,
        check_exact=True,
        check_names=False,
    )


def test_relative_links_resolve():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert len(links) > 50
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_documented_queries_and_suite_run(quickstart, tmp_path):
    assert all(len(tanbench.open(quickstart).sql(query)) for query in read_code_blocks("docs/sql.md", "sql"))
    (tmp_path / "example.toml").write_text(read_code_blocks("docs/suites.md", "toml")[0])
    assert len(tanbench.plan(tmp_path / "example.toml", workspace=tmp_path, quiet=True)) == 84
