"""The pool of a log that has more flows than the pool can hold."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tanbench.labelling import pool
from tanbench.labelling.records import read_labels
from tanbench.labelling.sampling import sample_flows


def generate_flows(row_count, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"duration_ms": 10, "packets": 4, "bytes": rng.integers(300, 400, row_count), "protocol": 6}
    return pd.DataFrame({**columns, "dst_port": rng.choice([80, 443], row_count)}, dtype=float)


def sample_frame(flows, max_row_count, chunk_size=5000):
    def iterate_chunks():
        for _, chunk in flows.groupby(np.arange(len(flows)) // chunk_size):
            rows = chunk.index.to_numpy()
            yield {name: chunk[name].to_numpy() for name in chunk}, {"file": rows * 0, "row": rows}

    summary = SimpleNamespace(identifiers=(), rows_kept=len(flows))
    rows, is_sampled = sample_flows(SimpleNamespace(summary=summary, chunks=iterate_chunks), max_row_count)
    return rows.to_pandas(), is_sampled


@pytest.mark.parametrize("rare_values", [{"dst_port": 4444}, {"bytes": 1e6}, {"protocol": 47}])
def test_rare_kind_is_kept_whole_and_represents_only_itself(rare_values):
    flows, rare_rows = generate_flows(50_000), [7, 25_000, 49_999]
    flows.loc[rare_rows, list(rare_values)] = list(rare_values.values())
    sample, is_sampled = sample_frame(flows, 1000)
    assert is_sampled and len(sample) <= 1000
    assert sample.set_index("row")["weight"][rare_rows].tolist() == pytest.approx([1] * 3, rel=0.01)
    assert sample["weight"].sum() == pytest.approx(len(flows))


def test_port_scan_does_not_displace_a_rare_kind_or_exceed_the_size():
    flows = generate_flows(50_000)
    flows.loc[:29_999, "dst_port"] = np.arange(2000, 32_000)
    flows.loc[40_000, "bytes"] = 1e6
    sample = sample_frame(flows, 1000)[0]
    assert 40_000 in sample["row"].to_numpy() and len(sample) <= 1000
    pd.testing.assert_frame_equal(sample_frame(flows, 1000, chunk_size=50_000)[0], sample)


def test_weights_are_unbiased_and_the_uniform_sample_does_not_favour_rare_kinds():
    estimates = []
    for seed in range(40):
        flows = generate_flows(10_000, seed)
        flows.loc[:199, "dst_port"] = 2000 + np.arange(200) // 20
        sample = sample_frame(flows, 1000)[0]
        is_rare = sample["dst_port"] >= 2000
        estimates.append((sample["weight"][is_rare].sum(), is_rare[sample["is_uniform"]].mean()))
    assert np.mean(estimates, axis=0) == pytest.approx([200, 0.02], rel=0.12)


@pytest.mark.parametrize("file_count", [1, 3])
def test_log_whose_distinct_flows_fit_is_kept_whole(file_count):
    sample, is_sampled = sample_frame(pd.concat([generate_flows(100)] * file_count), 100, chunk_size=33)
    assert not is_sampled and sorted(sample["row"]) == list(range(100))
    assert sample["is_uniform"].all() and set(sample["weight"]) == {file_count}


def test_rare_attack_is_shown_and_counted_but_not_favoured_by_the_audit(network, monkeypatch):
    monkeypatch.setattr(pool, "MAX_POOL_ROWS", 500)
    network.attack_ids.clear()
    network.write_log(row_count=20_000, attack_fraction=0)
    network.write_log(row_count=4, attack_fraction=1, seed=1, append=True)
    batch = network.label()
    assert batch["similar_flows"][batch["label"] == "attack"].sum() == 4
    assert network.labeller.status().alert_rate == pytest.approx(4 / 20_004, rel=0.05)
    assert not network.select(40, audit=True)["id"].isin(network.attack_ids).any()
    audit = read_labels(network.results.workspace).audits[-1]
    assert audit.is_pool_sampled and audit.alert_count == 0
