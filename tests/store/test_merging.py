import getpass
import json
from itertools import permutations

import pytest

import tanbench
from tanbench.api import InputError
from tanbench.report.formats import render_leaderboard
from tanbench.report.selection import Selection
from tanbench.store.exchange.export import redact_record
from tanbench.store.exchange.export_files import MAX_LINE
from tests.helpers.suites import DATASETS, count_rows, run_suite, write_suite
from tests.helpers.workspaces import assert_views_equal, read_views, select_column

SIGNED_PLUGIN = """
import numpy as np
from tanbench.api import ClassifierSpec, hookimpl

class Model:
    def __init__(self, direction):
        self.direction = direction

    def score(self, x):
        return {sign} * (x * self.direction).sum(axis=1)

def fit(params, training):
    return Model(training.x[training.y == 1].mean(axis=0) - training.x[training.y == 0].mean(axis=0))

@hookimpl
def tanbench_classifiers():
    yield ClassifierSpec(name="signed", fit=fit)
"""


@pytest.fixture(scope="module")
def lines(original, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "original.jsonl"
    original.export(path)
    return path.read_text().splitlines()


def write_export(directory, lines, name="theirs.jsonl"):
    (directory / name).write_text("\n".join(lines) + "\n")
    return directory / name


def edit_record(lines, kind, **changes):
    """Return `lines` with `changes` applied to the first record of `kind`."""
    index = next(index for index, line in enumerate(lines) if line.startswith(f'{{"{kind}"'))
    return [*lines[:index], json.dumps({kind: json.loads(lines[index])[kind] | changes}), *lines[index + 1 :]]


def test_export_then_merge_gives_same_leaderboard_and_same_export(original, lines, tmp_path):
    merged, path = tanbench.open(tmp_path / "w"), write_export(tmp_path, lines)
    assert (merged.merge(path).added, merged.merge(path, original.workspace.root).added) == (18, 0)
    actual, expected = (
        render_leaderboard(item.read_snapshot(), Selection(), "csv") for item in (merged, original)
    )
    assert actual == expected
    merged.export(tmp_path / "again.jsonl")
    assert (tmp_path / "again.jsonl").read_text().splitlines() == lines
    assert not merged.workspace.fits.exists() and count_rows(merged, "replications") == 0


def test_other_metrics_conflict_on_same_hardware_and_replicate_on_other(results, lines, tmp_path):
    before = results.results
    conflicting = write_export(tmp_path, edit_record(lines, "evaluation", roc_auc=0.125))
    assert len(results.merge(conflicting).conflicts) == 1
    replication = write_export(tmp_path, edit_record(lines, "evaluation", roc_auc=0.125, hardware="another"))
    outcomes = [results.merge(replication) for _ in range(2)]
    assert [(outcome.conflicts, outcome.replications) for outcome in outcomes] == [([], 1), ([], 0)]
    assert results.results.equals(before)
    assert results.sql("FROM replications")["roc_auc"].tolist() == [0.125]


def test_different_code_gives_different_methods_in_any_merge_order(tmp_path):
    suite, workspaces = write_suite(tmp_path, "in", classifiers='["signed"]', seeds="[1, 2]"), []
    for sign, shard in ((1, None), (-1, "1/2")):
        (tmp_path / "signed.py").write_text(SIGNED_PLUGIN.format(sign=sign))
        workspaces.append(run_suite(suite, f"sign{sign}", plugins=tmp_path / "signed.py", shard=shard))
        workspaces[-1].export(tmp_path / f"{sign}.jsonl")
    outcome = workspaces[0].merge(tmp_path / "-1.jsonl")
    assert (outcome.added, outcome.replications, outcome.conflicts) == (2, 0, [])
    workspaces[0].export(tmp_path / "both.jsonl")
    (inverted_name,) = select_column(workspaces[0], "SELECT DISTINCT method FROM results WHERE roc_auc < 0.5")
    assert inverted_name.startswith("signed/none/source-auc~")
    for first in ("1", "both"):
        views = []
        for names in permutations([first, "-1"]):
            merged = tanbench.open(tmp_path / "then".join(names))
            merged.merge(*(tmp_path / f"{name}.jsonl" for name in names))
            views.append(read_views(merged))
        assert_views_equal(*views)
        cells = views[0]["results"]
        assert ((cells.method == inverted_name) == (cells.roc_auc < 0.5)).all() and len(cells) == 6


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: [], "line 1: it is empty"),
        (lambda lines: lines[1:], "line 1: not a tanbench export"),
        (lambda lines: lines[:-1], "promises"),
        (lambda lines: [*lines[:4], lines[4][:-9], *lines[5:]], "line 5: not valid JSON"),
        (lambda lines: [*lines[:2], "[" * 100_000], "line 3: not valid JSON"),
        (lambda lines: [lines[0], "x" * (MAX_LINE + 5)], "line 2: a line may have at most"),
        (lambda lines: edit_record(lines, "tanbench", format=99), "line 1: written by a newer tanbench"),
        (lambda lines: edit_record(lines, "evaluation", roc_auc=1.5), r"line \d+: evaluation.roc_auc"),
        (lambda lines: edit_record(lines, "evaluation", threshold=float("nan")), "evaluation.threshold"),
        (lambda lines: edit_record(lines, "evaluation", tp=10**6), "do not add up"),
        (lambda lines: edit_record(lines, "evaluation", key="../../elsewhere"), "evaluation.key"),
        (lambda lines: edit_record(lines, "cell", task="0" * 24), "no such task"),
        (lambda lines: edit_record(lines, "cell", surprise=1), "cell.surprise"),
    ],
)
def test_invalid_export_is_refused_with_line_number_and_nothing_is_merged(lines, tmp_path, damage, message):
    with pytest.raises(InputError, match=message):
        tanbench.open(tmp_path / "w").merge(
            write_export(tmp_path, lines, "good.jsonl"), write_export(tmp_path, damage(lines))
        )
    assert not (tmp_path / "w").exists()


def test_other_data_gets_separate_group_and_other_parameters_get_suffix(tmp_path):
    local = run_suite(write_suite(tmp_path, "in"))
    before = local.results
    other_data = run_suite(write_suite(tmp_path, "in", datasets=DATASETS + "seed = 1"), "data")
    other_method = run_suite(
        write_suite(tmp_path, "in", classifiers='[{ name = "logistic", C = 0.01 }]'), "method"
    )
    local.merge(other_data.workspace.root, other_method.workspace.root)
    assert local.sql("FROM results WHERE origin IS NULL ORDER BY ALL").equals(before)
    main_group, other_group = local.read_snapshot().groups
    assert [method.name[:25] for method in main_group.methods] == [
        "logistic/none/source-auc",
        "logistic/none/source-auc~",
    ]
    assert "other data (b " in other_group.key.title and [task.target for task in other_group.tasks] == ["b"]


def test_export_contains_no_path_address_definition_or_user(tmp_path):
    (tmp_path / "failing.py").write_text(
        "from tanbench.api import ClassifierSpec, Params, hookimpl\n"
        "class FileParams(Params):\n    weights: str\n"
        "@hookimpl\ndef tanbench_classifiers():\n"
        "    yield ClassifierSpec(name='failing', params=FileParams, fit=lambda p, _: open(p.weights))\n"
    )
    (tmp_path / "secret-site").mkdir()
    rows = (f"1,2,{99 + i},5000,80,6,2,{i % 2},10.9.8.{i % 3},secret-host" for i in range(200))
    header = "duration,packets,secret_bytes,src_port,dst_port,protocol,tcp_flags,label,src_ip,host"
    (tmp_path / "secret-site/flows.csv").write_text("\n".join([header, *rows]))
    datasets = """
        [datasets.a]
        plugin = "flow-table"
        path = "secret-site/flows.csv"
        columns = { bytes = "secret_bytes" }
        where = { src_ip = ["10.9.8.0", "10.9.8.1"], host = "secret-host" }
        max_dropped = 0.5
    """
    classifiers = f'["constant", {{ name = "failing", weights = "{tmp_path}/none" }}]'
    suite = write_suite(
        tmp_path, "in", datasets=datasets, names='["a"]', mapper='"netflow8"', classifiers=classifiers
    )
    with pytest.warns(UserWarning, match="FileNotFoundError"):
        results = run_suite(suite, plugins=tmp_path / "failing.py")
    results.export(tmp_path / "out.jsonl")
    text = (tmp_path / "out.jsonl").read_text()
    assert "FileNotFoundError" in text and "max_dropped" in text
    assert [
        part for part in (tmp_path.name, f"/{getpass.getuser()}", "secret", "10.9.8") if part in text
    ] == []
    with pytest.raises(InputError, match="is not an export"):
        results.export(suite)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("site/weights", "(a path)"),
        ("attacks.csv", "(a path)"),
        (["idle*"], ["(a path)"]),
        ("192.0.2.0/24", "(an address)"),
        ("2001:db8::1", "(an address)"),
        ("00-00-5E-00-53-01", "(an address)"),
        ("utf-8", "utf-8"),
        (".", "."),
        (0.5, 0.5),
    ],
)
def test_dataset_parameter_is_redacted(value, expected):
    record = redact_record({"fingerprint": "", "parameters": json.dumps({"key": value})})
    assert json.loads(record["parameters"]) == {"key": expected}
