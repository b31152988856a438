"""Titles, order and dataset descriptions reach the export, and change no cache key."""

import pytest

import tanbench
from tanbench.api import InputError
from tanbench.suite import list_bundled_suites, load_suite
from tests.helpers.suites import DATASETS, REGISTRY, count_rows, run_suite, write_suite

ABOUT = """
[datasets.b.about]
publisher = "Example Lab"
address = "https://example.org/b"
terms = "CC0"
citation = "B, 2026"
subset = "One day"
known_faults = ["ports leak the label"]
"""


def test_edited_metadata_is_stored_and_exported_without_training(tmp_path):
    results = run_suite(write_suite(tmp_path, "in", "cross"))
    query = "SELECT cell, fit, scoring_seconds FROM results ORDER BY cell"
    before, fit_count = results.sql(query), count_rows(results, "fits")
    datasets = f"order = 7\n{DATASETS}{ABOUT}"
    run_suite(write_suite(tmp_path, "in", "cross", datasets=datasets, title='"A title"'))
    assert results.sql(query).equals(before)
    assert (count_rows(results, "fits"), count_rows(results, "history")) == (fit_count, 0)

    results.export(tmp_path / "export.jsonl")
    merged = tanbench.open(tmp_path / "merged")
    merged.merge(tmp_path / "export.jsonl")
    study = merged.sql("SELECT title, display_order, index_in_suite FROM store.study")
    assert study.to_numpy().tolist() == [["A title", 7, 0]]
    dataset = merged.sql(
        "SELECT publisher, address, terms, citation, subset FROM store.dataset WHERE name = 'b'"
    )
    assert dataset.to_numpy().tolist() == [
        ["Example Lab", "https://example.org/b", "CC0", "B, 2026", "One day"]
    ]
    tasks = merged.sql("SELECT source, target FROM results WHERE caveats LIKE '%b: ports leak the label%'")
    assert len(tasks) == 3 and (tasks == "b").any(axis=1).all()


def test_unknown_key_of_about_is_refused(tmp_path):
    suite = write_suite(tmp_path, "in", datasets=f'{DATASETS}[datasets.b.about]\npublishr = "x"')
    with pytest.raises(InputError, match=r"about\.publishr.*publisher"):
        load_suite(suite, REGISTRY)


@pytest.mark.parametrize("name", list_bundled_suites())
def test_bundled_suite_has_order_titles_and_credits(name):
    suite = load_suite(name, REGISTRY)
    assert suite.order is not None
    for study in suite.studies:
        assert study.table.title
        for dataset in study.datasets.values():
            is_credited = dataset.spec.citation or dataset.options.about.citation
            assert is_credited or dataset.spec.synthetic or dataset.name == "my-network"
