"""Which checkpoints are eligible, and how a cell that did not adapt is reported."""

import pytest

import tanbench
from tanbench.api import AdapterSpec, SelectorSpec
from tanbench.report.formats import render_leaderboard
from tanbench.report.selection import Selection
from tanbench.suite import load_suite
from tests.helpers.suites import REGISTRY

WARMUP = 2
PLUGINS = [
    SelectorSpec(name="first", choose=lambda params, evidence: 0),
    AdapterSpec(name="refits", train=lambda params, view: view.classifier.fit(view.source)),
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    study = {
        "datasets": ["a", "b"],
        "mapper": "flow-core",
        "classifiers": [{"name": "mlp", "hidden": [4], "epochs": 4, "batch_size": 64}],
        "adapters": [
            "none",
            "refits",
            "no-grl",
            *({"name": name, "warmup": WARMUP} for name in ("dann", "mmd")),
        ],
        "selectors": ["first"],
        "seeds": [1, 2],
        "scenario": [{"kind": "cross", "pairs": [["a", "b"]]}],
    }
    flows = {"plugin": "synthetic-flows", "rows": 400}
    suite = {
        "datasets": {"a": flows, "b": flows | {"covariate_shift": 1.0}},
        "study": [study | {"name": "default"}, study | {"name": "all", "select_from": "all"}],
    }
    workspace = tmp_path_factory.mktemp("selection")
    tanbench.run(suite, plugins=PLUGINS, workspace=workspace, jobs=1, quiet=True)
    return tanbench.open(workspace)


def get_column(results, study, column):
    query = f"SELECT adapter, list(DISTINCT {column})::VARCHAR FROM results WHERE study = ? GROUP BY ALL"
    return dict(results.sql(query, [study]).values)


def test_warmup_checkpoints_are_eligible_only_on_request(results):
    expected = dict.fromkeys(("none", "refits", "no-grl", "dann", "mmd"), "[1]")
    assert get_column(results, "all", "selected_epoch") == expected
    expected |= dict.fromkeys(("dann", "mmd"), f"[{WARMUP + 1}]")
    assert get_column(results, "default", "selected_epoch") == expected


def test_warmup_checkpoint_or_scores_of_control_flag_cell_as_unadapted(results):
    expected = {"none": "[NULL]", "no-grl": "[NULL]", "refits": "[true]", "dann": "[false]", "mmd": "[false]"}
    assert get_column(results, "default", "unadapted") == expected
    assert get_column(results, "all", "unadapted") == expected | {"dann": "[true]", "mmd": "[true]"}
    assert "unadapted" in get_column(results, "default", "caveats")["refits"]


def test_leaderboard_counts_unadapted_cells(results):
    lines = render_leaderboard(results.read_snapshot("all"), Selection(), "markdown").splitlines()
    assert any("mlp/dann" in line and "unadapted (2" in line for line in lines)


def test_paper_suite_admits_every_epoch_in_studies_of_jin():
    rules = {study.table.name: study.table.select_from for study in load_suite("paper", REGISTRY).studies}
    assert rules == {"tan-ids": "adapted", "ip-to-ble": "all", "ip-to-zigbee": "all"}
