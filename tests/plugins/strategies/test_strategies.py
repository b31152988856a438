"""The built-in query strategies, called directly on small pools."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from tanbench.api import Labelled, Streams
from tanbench.api.strategies import QueryContext
from tanbench_builtin.strategies import core_set, diverse_margin, ranking

SPECS = {spec.name: spec for module in (ranking, core_set, diverse_margin) for spec in module.SPECS}
each_strategy = pytest.mark.parametrize("name", SPECS)
each_diverse_strategy = pytest.mark.parametrize("name", ["core-set", "diverse-margin"])


def create_read_only_array(values, dtype):
    array = np.array(values, dtype)
    array.flags.writeable = False
    return array


def select_rows(name, x, count, queried=(), labels=None, margins=None, seed=0, *, has_source=False, **params):
    """Call strategy `name` on read-only arrays. `labels` defaults to benign."""
    context = QueryContext(
        x=create_read_only_array(x, np.float32),
        queried=create_read_only_array(queried, np.int64),
        labels=create_read_only_array([0] * len(queried) if labels is None else labels, np.int8),
        count=count,
        streams=Streams((seed,)),
        score_pool=lambda: None if margins is None else create_read_only_array(margins, np.float64),
        has_source=has_source,
    )
    return SPECS[name].select_rows(SPECS[name].params(**params), context)


def create_clusters(sizes, spread=0.01):
    """Return features and cluster indices. The centers are the rows of a Hadamard matrix."""
    centers = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]])
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    return centers[clusters] + np.random.default_rng(0).normal(0, spread, (len(clusters), 4)), clusters


def test_random_is_the_only_control():
    assert [name for name, spec in SPECS.items() if spec.control] == ["random"]


@each_strategy
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_batch_has_count_distinct_unqueried_rows(name, data):
    row_count = data.draw(st.integers(1, 50))
    rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
    values = data.draw(st.sampled_from([[0.0], [0.0, -0.0, 1.0], [-1e18, 0, 1e-30, 1e18], range(100)]))
    x = rng.choice(values, (row_count, data.draw(st.integers(1, 4))))
    queried = rng.permutation(row_count)[: data.draw(st.integers(0, row_count - 1))]
    labels = rng.choice(data.draw(st.sampled_from([[0], [1], [-1], [-1, 0, 1]])), len(queried))
    margin_values = data.draw(st.sampled_from([None, [0.0], [-1e30, np.inf], [-35, -1, 0.5, 35]]))
    margins = None if margin_values is None else rng.choice(margin_values, row_count)
    count = data.draw(st.integers(1, row_count - len(queried)))

    batch = select_rows(name, x, count, queried, labels, margins)

    assert batch.dtype.kind == "i"
    assert len(batch) == len(set(batch)) == count
    assert set(batch) <= set(range(row_count)) - set(queried)


@each_strategy
def test_batch_is_independent_of_thread_count(name):
    x = np.random.default_rng(0).normal(size=(3000, 8))
    batches = []
    for thread_count in (1, 4):
        with threadpool_limits(thread_count):
            batches.append(select_rows(name, x, 10, [0, 1], [0, 1], x[:, 0]).tolist())
    assert batches[0] == batches[1]


@each_strategy
def test_smaller_batch_is_prefix_of_larger_batch(name):
    x = np.random.default_rng(0).normal(size=(300, 3))
    small, large = (select_rows(name, x, count, [0, 1], [0, 1], x[:, 0]).tolist() for count in (25, 45))
    assert small == large[:25]


@pytest.mark.parametrize(
    ("name", "margins"), [("random", range(10)), ("margin", None), ("top-alerts", None), ("margin", [1] * 10)]
)
def test_rows_of_equal_rank_are_sampled_uniformly(name, margins):
    rows = [select_rows(name, np.zeros((10, 1)), 1, margins=margins, seed=seed)[0] for seed in range(500)]
    np.testing.assert_allclose(np.bincount(rows, minlength=10), 50, atol=25)


@pytest.mark.parametrize(("name", "expected_rows"), [("margin", [3, 1, 4]), ("top-alerts", [5, 4, 1])])
def test_rows_are_ranked_by_margin(name, expected_rows):
    margins = [-9, 0.5, 0.0, -0.2, 3, 8, 20]
    assert select_rows(name, np.zeros((7, 1)), 3, [2, 6], margins=margins).tolist() == expected_rows


def test_core_set_matches_brute_force_k_center():
    x = np.random.default_rng(0).normal(size=(200, 5))
    expected_rows = [7, 3]
    for _ in range(12):
        expected_rows.append(cdist(x, x[expected_rows]).min(axis=1).argmax())
    assert select_rows("core-set", x, 12, [7, 3]).tolist() == expected_rows[2:]


@each_diverse_strategy
def test_distinct_vectors_precede_duplicates(name):
    x, clusters = create_clusters([500, 100, 2, 1], spread=0)
    assert sorted(clusters[select_rows(name, x, 10, [0])[:3]]) == [1, 2, 3]


@each_diverse_strategy
@pytest.mark.parametrize("label", [0, 1])
def test_rare_cluster_is_explored_while_one_class_is_known(name, label):
    x, clusters = create_clusters([2490, 10])
    assert 1 in clusters[select_rows(name, x, 3, range(20), [label] * 20)]


def test_diverse_margin_starts_with_one_row_per_cluster_largest_first():
    x, clusters = create_clusters([100, 900, 300])
    assert clusters[select_rows("diverse-margin", x, 3)].tolist() == [1, 2, 0]


def test_diverse_margin_spreads_batch_over_uncertain_clusters():
    x, clusters = create_clusters([300, 300, 50, 50])
    margins = np.array([-8, 8, 0.0, 0.4])[clusters]
    batch = select_rows("diverse-margin", x, 6, [0, 300], [0, 1], margins, teacher=False)
    assert set(clusters[batch[:2]]) == set(clusters[batch]) == {2, 3}


def test_diverse_margin_explores_where_source_model_is_confident():
    x, clusters = create_clusters([300, 300])
    margins = np.array([0.0, -30])[clusters]
    assert set(clusters[select_rows("diverse-margin", x, 2, margins=margins)]) == {0, 1}


def test_diverse_margin_prefers_a_new_flow_to_a_new_value_of_one_feature():
    x = [[0, 0, 0, 0], [9, 0, 0, 0], [0, 1, 1, 1], [5, 5, 5, 5]]
    assert select_rows("diverse-margin", x, 1, [0, 3]).tolist() == [2]


@pytest.mark.parametrize(("density_exponent", "expected_cluster"), [(1.0, 1), (0.0, 2)])
def test_density_exponent_sets_weight_of_repeated_rows(density_exponent, expected_cluster):
    x, clusters = create_clusters([1, 200, 20], spread=0)
    x[clusters == 2] += np.random.default_rng(0).normal(0, 1, (20, 4))
    batch = select_rows("diverse-margin", x, 1, [0], density_exponent=density_exponent)
    assert clusters[batch[0]] == expected_cluster


@pytest.mark.parametrize(("skip_count", "expected_cluster"), [(1, 1), (6, 2)])
def test_diverse_margin_retries_skipped_cluster_with_decreasing_priority(skip_count, expected_cluster):
    x, clusters = create_clusters([1, 400, 10], spread=0)
    batch = select_rows("diverse-margin", x, 1, range(1 + skip_count), [0] + [-1] * skip_count)
    assert clusters[batch[0]] == expected_cluster


def test_diverse_margin_keeps_uncertain_rows_when_pool_is_subsampled(monkeypatch):
    monkeypatch.setattr(diverse_margin, "_MAX_PAIR_COUNT", 100)
    x, clusters = create_clusters([2000, 2000, 5, 5])
    margins = np.array([-8, 8, 0.0, 0.4])[clusters]
    assert set(clusters[select_rows("diverse-margin", x, 2, [0, 2000], [0, 1], margins, teacher=False)]) == {
        2,
        3,
    }


def test_diverse_margin_is_invariant_to_feature_units():
    x = np.random.default_rng(0).normal(size=(300, 3))
    expected_rows = select_rows("diverse-margin", x, 10).tolist()
    assert select_rows("diverse-margin", x * [1024, 1, 1 / 64], 10).tolist() == expected_rows


@pytest.mark.parametrize(("repetitive_class", "count"), [(0, 30), (1, 30), (1, 1100)])
def test_teacher_separates_repeated_from_unique_sizes_in_the_same_range(repetitive_class, count):
    rng = np.random.default_rng(0)
    is_repetitive = rng.random(2000) < 0.8
    sizes = np.where(is_repetitive, rng.integers(40, size=2000) / 40, rng.random(2000))
    x = np.column_stack([sizes, rng.random(2000)]).astype(np.float32)
    y, spec = (is_repetitive == repetitive_class) * 1, SPECS["diverse-margin"]

    pseudo_labels = spec.predict_labels(
        spec.params(), Labelled(x[:count], y[:count]), x[count:], Streams((0,))
    )

    assert np.mean(pseudo_labels == y[count:]) > 0.99
    assert (
        spec.predict_labels(
            spec.params(teacher=False), Labelled(x[:count], y[:count]), x[count:], Streams((0,))
        )
        is None
    )


@pytest.mark.parametrize("rare_class", [0, 1])
def test_rarer_class_of_pool_gets_rows_with_under_half_of_votes(rare_class):
    # The rare class has 9 of the 20 labels at 1, and 7 of the 20 at 2.
    x, is_rare = np.repeat([0.0, 1, 2], 20)[:, None], np.arange(20) < np.array([[0], [9], [7]])
    labelled, spec = Labelled(x, (is_rare.ravel() == rare_class) * 1), SPECS["diverse-margin"]
    pseudo_labels = spec.predict_labels(spec.params(), labelled, x[::20], Streams((0,)))
    assert (pseudo_labels == rare_class).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("labels", "has_source", "uses_teacher"),
    [([0, 0], False, False), ([1, -1], False, False), ([0, 1], True, False), ([0, 1], False, True)],
)
def test_teacher_needs_both_classes_and_no_source(labels, has_source, uses_teacher):
    x = np.random.default_rng(0).normal(size=(300, 3))
    batches = (
        select_rows("diverse-margin", x, 10, [0, 1], labels, x[:, 0], has_source=has_source, teacher=teacher)
        for teacher in (True, False)
    )
    assert np.array_equal(*batches) != uses_teacher
