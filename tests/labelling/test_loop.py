import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tanbench
from tanbench import InputError
from tanbench.labelling import pool, stored_pool
from tanbench.labelling.records import edit_labels, read_labels


def test_batch_shows_what_an_analyst_needs(network):
    batch = network.select()
    log = pd.read_csv(network.log_directory / "conn.log", sep="\t", skiprows=1, header=None)
    assert batch["id"].tolist() == log[1][batch["row"] - 1].tolist()
    assert batch["dst_port"].tolist() == log[5][batch["row"] - 1].tolist()
    assert set(batch["src_address"]) == {"192.0.2.7"} and set(batch["label"]) == {""}
    assert batch["time"].str.startswith("2023-11-14T").all()
    assert batch["similar_flows"].sum() == len(log)
    pd.testing.assert_frame_equal(network.select(), batch)


def test_labels_survive_clean_growth_rotation_and_deletion(network):
    network.label(2)
    labels, scores = read_labels(network.results.workspace), network.score()
    assert set(scores["id"][scores["alert"]]) == network.attack_ids
    network.results.clean(history=True)
    network.write_log(seed=1, append=True)
    (network.log_directory / "conn.log").rename(network.log_directory / "conn.log.1")
    network.write_log(seed=2)
    assert network.score().set_index("id")["score"][scores["id"]].tolist() == scores["score"].tolist()
    # The batch is answered after another rotation, when its file and rows are those of other flows.
    batch = network.select(100)
    assert set(batch["key"]).isdisjoint(labels.answers)
    network.write_log(seed=3)
    network.labeller.add(network.answer(batch))
    shutil.rmtree(network.log_directory)
    saved = read_labels(network.results.workspace)
    assert len(saved.answers) == 140 and "has moved" in str(network.labeller.status())
    for key, answer in saved.answers.items():
        assert (saved.flows[key].identifiers["id"] in network.attack_ids) == (answer == "attack")


def test_interrupted_save_keeps_the_labels(network, monkeypatch):
    network.label()
    batch, expected = network.answer(network.select()), read_labels(network.results.workspace)

    def write_half(path, text, **options):
        path.write_bytes(text[: len(text) // 2].encode())
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "write_text", write_half)
        network.labeller.add(batch)
    assert read_labels(network.results.workspace) == expected


def test_large_log_is_sampled_evenly_and_a_damaged_pool_is_rebuilt(network, monkeypatch):
    monkeypatch.setattr(pool, "MAX_POOL_ROWS", 200)
    for seed in (1, 2):
        network.write_log(f"conn.log.{seed}", seed=seed)
    sample = network.labeller.open_log("zeek", network.log_directory)[1]
    file_indices = pd.Series(sample.select_uniform_sample().rows["file"])
    assert len(sample) <= 200 and len(file_indices) == 161 and file_indices.value_counts().min() > 36
    batch = network.select()
    assert batch["similar_flows"].sum() == pytest.approx(1800, abs=10)
    next(network.results.workspace.tables.glob("*/pool.arrow")).write_bytes(b"")
    pd.testing.assert_frame_equal(network.select(), batch)


def test_small_log_runs_out(network):
    network.write_log(row_count=25)
    assert len(network.label(2)) == 5
    with pytest.raises(InputError, match="shown already"):
        network.select()


def test_only_benign_answers_give_no_detector_and_a_bound(network):
    network.write_log(attack_fraction=0, seed=1)
    network.label()
    assert "does not show that the log is clean" in str(network.labeller.status())
    with pytest.raises(InputError, match="0 attack and 20 benign"):
        network.score()
    network.label(count=100, audit=True)
    rates = network.labeller.status().audit.rates
    assert list(rates) == ["prevalence"] and rates["prevalence"].high == pytest.approx(1 - 0.025 ** (1 / 100))


def test_status_advises_stopping_only_once_alerts_are_stable(network):
    network.label(2)
    assert not network.labeller.status().can_stop
    network.label(2)
    assert network.labeller.status().can_stop
    network.labeller.add(network.select().assign(label="attack"))
    assert not network.labeller.status().can_stop


def test_packets_are_refused(tmp_path):
    with pytest.raises(InputError, match="pcap-flows"):
        tanbench.open(tmp_path).labeller().next("synthetic-packets")


def test_commands_from_an_empty_directory_to_alerts(network, cli):
    def run(*arguments, **options):
        return cli(*arguments, cwd=network.directory, **options)

    run("label", "next", "zeek", "logs", "--out", "batch.csv")
    path = network.directory / "batch.csv"
    batch = network.answer(pd.read_csv(path))
    batch.to_csv(path, index=False)
    run("label", "add", path)
    batch.assign(label="attack").to_csv(path, index=False)
    assert "Conflict: " in run("label", "add", path, status=1).stderr
    assert "1 skipped" in run("label", "ask", "zeek", "logs", stdin="what\ns\nq\n").stdout
    log = (network.log_directory / "conn.log").read_text()
    lines = run("score", "my-labels", "zeek", "-", "--alerts-only", "--format", "jsonl", stdin=log).stdout
    alerts = [json.loads(line) for line in io.StringIO(lines)]
    assert {alert["id"] for alert in alerts} == network.attack_ids
    assert [alert["row"] for alert in alerts] == network.score(alerts_only=True)["row"].tolist()


@pytest.mark.parametrize("capture", ["CTU-Malware-Capture-8-1.csv", "CTU-Malware-Capture-20-1.csv"])
def test_five_rounds_detect_the_malware_of_a_real_capture(shared, tmp_path, capture):
    log = pd.read_csv(shared / "data" / "iot-23" / capture, dtype=str)
    is_attack = (log["label"] == "Malicious").to_numpy()
    log.drop(columns=["label", "detailed-label"]).to_csv(path := tmp_path / "conn.csv", index=False)
    results = tanbench.open(tmp_path / "results")
    labeller = results.labeller()
    for _ in range(5):
        batch = labeller.next("zeek", path)
        labeller.add(batch.assign(label=is_attack[batch["row"] - 1] * 1))
    is_detected = is_attack[results.score("my-labels", "zeek", path, alerts_only=True)["row"] - 1]
    assert is_detected.sum() / is_attack.sum() > 0.99
    assert (~is_detected).sum() / (~is_attack).sum() < 0.01


def test_pseudo_labelled_detector_needs_no_log_and_follows_the_strategy(network):
    network.label(2)
    scores, provenance = network.score(), network.labeller.train_detector().provenance
    assert set(scores["id"][scores["alert"]]) == network.attack_ids
    assert (provenance["training_rows"], provenance["parameters"]["strategy"]["pseudo_labelled_rows"]) == (
        40,
        560,
    )
    shutil.rmtree(network.results.workspace.tables)
    network.write_log("conn.log.1", seed=1)
    assert network.score().set_index("id")["score"][scores["id"]].tolist() == scores["score"].tolist()
    network.select(strategy="margin")
    assert "strategy" not in network.labeller.train_detector().provenance["parameters"]


def test_audit_is_outdated_when_another_pool_is_pseudo_labelled(network):
    network.label()
    network.label(audit=True)
    network.select()
    assert network.labeller.status().is_audit_current
    network.write_log(seed=1, append=True)
    network.select()
    assert not network.labeller.status().is_audit_current


def test_damaged_serialized_pool_is_reported_and_replaced(network):
    network.label()
    with edit_labels(network.results.workspace) as labels:
        labels.serialized_pool = labels.serialized_pool[:400]
    with pytest.raises(InputError, match=r"`serialized_pool` in labels\.json is damaged"):
        network.score()
    network.select()
    assert network.score()["alert"].any()


def test_flows_of_an_earlier_log_are_still_pseudo_labelled(network):
    network.label(2)
    network.write_log(seed=1)
    network.select()
    strategy = network.labeller.train_detector().provenance["parameters"]["strategy"]
    assert strategy["pseudo_labelled_rows"] == 2 * 600 - 40


def test_stored_pool_is_bounded_and_keeps_every_log(network, monkeypatch):
    monkeypatch.setattr(stored_pool, "MAX_POOL_ROWS", 700)
    network.label()
    first = stored_pool.deserialize_fields(read_labels(network.results.workspace).serialized_pool, [])
    network.write_log(seed=1)
    network.select()
    merged = stored_pool.deserialize_fields(read_labels(network.results.workspace).serialized_pool, [])
    is_from_first = np.isin(
        merged["duration_ms"] + merged["src_port"], first["duration_ms"] + first["src_port"]
    )
    assert len(is_from_first) == 700 and 300 < is_from_first.sum() < 420
