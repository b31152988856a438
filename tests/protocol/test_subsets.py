"""Subsets equal a scan of every row, and their cost does not grow with rows times folds."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tanbench.api import Split, Subset
from tanbench.protocol import evaluation, subsets
from tanbench.protocol.splits import PARTITIONS, assign_partitions
from tanbench.protocol.subsets import SampleSubset
from tanbench.protocol.training import train_model
from tanbench.registry import Registry
from tests.helpers.suites import create_plan, load_test_samples, run_suite, write_suite, write_table

DAY, START = 86_400, 19_700 * 86_400
DATASETS = "".join(f'[datasets.{name}]\nplugin = "feature-table"\nfeatures = ["value"]\n' for name in "ab")
SCENARIOS = {
    "loco": 'loco\npairs = [["a", "a"]]',
    "loco across datasets": 'loco\npairs = [["b", "a"]]',
    "temporal": 'temporal\ndatasets = ["a"]\nretrain = "expanding"',
    "family": 'leave-one-family-out\npairs = [["a", "a"]]\nmin_rows = 1',
}


def write_folds(directory, name, row_count, fold_count):
    """Write a table with `fold_count` interleaved captures, days and attack families."""
    rng = np.random.default_rng(row_count)
    label, (capture, day, family) = (
        rng.integers(2, size=row_count),
        rng.integers(fold_count, size=(3, row_count)),
    )
    write_table(
        directory,
        name,
        value=rng.random(row_count),
        label=label,
        capture=np.char.add("c", capture.astype(str)),
        time=START + DAY * day + rng.integers(3, size=row_count),
        family=np.where(label, np.char.add("f", family.astype(str)), ""),
    )


def write_fold_suite(directory, scenario, row_count, fold_count, **study):
    directory.mkdir(exist_ok=True)
    write_folds(directory, "a", row_count, fold_count)
    write_folds(directory, "b", 300, 2)
    keys = {"mapper": '"identity"', "classifiers": ["constant"], "seeds": [0]} | study
    return write_suite(directory, SCENARIOS[scenario], datasets=DATASETS, **keys)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("subsets")
    write_folds(directory, "d", 400, 4)
    return load_test_samples(directory, {"plugin": "feature-table", "features": ["value"]}, "identity")


def draw_names(prefix):
    return st.lists(st.sampled_from([f"{prefix}{index}" for index in range(4)]), unique=True, max_size=3).map(
        tuple
    )


TIMES = st.builds(lambda day, second: float(START + DAY * day + second), st.integers(0, 4), st.integers(0, 3))
SUBSETS = st.builds(
    Subset,
    st.just("d"),
    st.sampled_from(PARTITIONS),
    captures=st.none() | draw_names("c"),
    exclude_captures=draw_names("c"),
    time_range=st.none() | st.tuples(TIMES, TIMES),
    split=st.none() | st.builds(Split, by=st.sampled_from(["row", "time", "capture", "distinct"])),
    families=st.none() | draw_names("f"),
    exclude_families=draw_names("f"),
)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(SUBSETS, st.integers(0, 2))
def test_rows_and_counts_equal_a_scan_of_every_row(samples, subset, seed):
    def match_names(column, names, included, excluded):
        values = np.array(names)[samples.column(column)]
        return np.isin(values, names if included is None else included) & ~np.isin(values, excluded)

    attack, time = samples.column("attack"), samples.column("time")
    mask = match_names("capture", samples.info.captures, subset.captures, subset.exclude_captures)
    if subset.time_range:
        mask &= (subset.time_range[0] <= time) & (time < subset.time_range[1])
    if subset.split:
        partitions = assign_partitions(samples, subset.split, seed, np.flatnonzero(mask))
        mask = partitions == PARTITIONS.index(subset.partition)
    mask &= match_names("family", samples.info.families, subset.families, subset.exclude_families) | (
        attack == 0
    )
    actual = SampleSubset(samples, seed, subset)
    assert actual.rows().tolist() == np.flatnonzero(mask).tolist()
    assert list(actual.counts) == np.bincount(attack[mask], minlength=2).tolist()


@pytest.mark.parametrize("scenario", ["loco", "temporal"])
def test_workspace_size_does_not_grow_with_rows_times_folds(tmp_path, scenario):
    row_count, fold_count = 40_000, 20
    results = run_suite(write_fold_suite(tmp_path, scenario, row_count, fold_count))
    assert len(results.results) >= fold_count - 1
    sizes = Counter()
    for path in filter(lambda path: path.is_file(), results.workspace.root.rglob("*")):
        sizes[path.relative_to(results.workspace.root).parts[0]] += path.stat().st_size
    # Each row is stored once as input, and is scored once.
    assert sizes.pop("tables") + sizes.pop("samples") + sizes.pop("scores") < 100 * row_count
    del sizes["results.duckdb"]
    # One byte per row and fold would be 40,000 bytes per fold.
    assert sizes.total() < fold_count * 12_000, sizes


@pytest.mark.parametrize(("scenario", "split_count"), [("loco", 0), ("family", 3)])
def test_planning_splits_rows_at_most_once_per_seed(tmp_path, monkeypatch, scenario, split_count):
    calls = []
    monkeypatch.setattr(
        subsets, "assign_partitions", lambda *args: calls.append(args) or assign_partitions(*args)
    )
    # More seeds than this cache holds would otherwise be needed to show a repeated split.
    monkeypatch.setattr(subsets, "_get_partitions", subsets._get_partitions.__wrapped__)
    plan = create_plan(write_fold_suite(tmp_path, scenario, 2000, 10, seeds=[0, 1, 2]))
    assert plan.cell_count >= 30
    assert len(calls) == split_count


def test_evaluations_of_one_fit_read_its_source_rows_once(tmp_path, monkeypatch):
    (job,) = create_plan(write_fold_suite(tmp_path, "loco across datasets", 1000, 10)).jobs
    calls, registry, cache = Counter(), Registry(), evaluation.EvaluationCache()

    def count_calls(name, function):
        monkeypatch.setattr(evaluation, name, lambda *args: calls.update([name]) or function(*args))

    for name in ("gather_column", "select_checkpoint"):
        count_calls(name, getattr(evaluation, name))
    model = train_model(job.fit, registry)
    outcomes = [evaluation.run_evaluation(step, [model], registry, cache) for step in job.measurements]
    assert sorted(np.concatenate([outcome.rows for outcome in outcomes])) == list(range(1000))
    assert calls == {"gather_column": 1, "select_checkpoint": 1}
