"""Causes, next steps and flow tables, on generated flows whose defects are known."""

import csv
import shlex
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from typer.testing import CliRunner

from tanbench.cli import app
from tanbench.diagnostics.conclusion import build_conclusion_panel
from tanbench.diagnostics.context import DiagnosisContext
from tanbench.diagnostics.feature_values import FeatureFormatter, compute_category_distance
from tanbench.diagnostics.html import ReportEntry
from tanbench.diagnostics.panel_builder import PanelBuilder
from tanbench.diagnostics.panels.data_leakage import count_rows_with_copy
from tanbench.diagnostics.panels.operating_points import (
    CURRENT_SCOPE,
    REFITTED_SCOPE,
    round_threshold,
    split_in_halves,
)
from tanbench.diagnostics.results import Diagnosis, Panel, format_percent
from tests.helpers.diagnoses import get_findings_text, get_values, load_context
from tests.helpers.suites import run_suite, write_suite, write_table

ADDRESS = "192.0.2.7"
FORMULA_FAMILY = "=1+1"
COLUMNS = ("src_port", "dst_port", "protocol", "tcp_flags", "src_address", "label", "family")
DEFINITION = (
    'plugin = "flow-table"\nduration_unit = "ms"\n'
    f"columns = {{ {', '.join(f'{name} = "{name}"' for name in COLUMNS)} }}"
)
DATASETS = "".join(f"[datasets.{name}]\n{DEFINITION}\n" for name in ("office", "inverted", "offset"))
DATASETS += f'[datasets.unlabelled]\n{DEFINITION}\npath = "offset"\nignore_labels = true'
STUDY = {
    "datasets": DATASETS,
    "names": '["office", "inverted", "offset", "unlabelled"]',
    "mapper": '"netflow8"',
}
CROSS = (
    'cross\npairs = [["office", "inverted"], ["office", "offset"], ["office", "unlabelled"]]\n'
    "target_split = { unlabelled = 0.5, test = 0.5 }"
)
EVIDENCE_PANELS = ("flows", "families", "ranking", "thresholds", "shift", "permutation", "shortcuts")


def generate_flows(rng, ports):
    """Generate 600 flows. `ports` has the benign and the attack destination port."""
    y = np.arange(600) % 3 == 0
    return pd.DataFrame({
        "duration": rng.integers(10, 20, 600),
        "packets": rng.integers(5, 10, 600), "bytes": rng.integers(1000, 2000, 600),
        "src_port": rng.integers(1024, 65536, 600), "dst_port": np.where(y, ports[1], ports[0]),
        "protocol": 6, "tcp_flags": 27, "src_address": ADDRESS, "label": y.astype(int),
        "family": np.where(y, rng.choice([FORMULA_FAMILY, "scan"], 600), ""),
    })  # fmt: skip


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(0)
    inverted = generate_flows(rng, (8080, 80))
    inverted = pd.concat([inverted, inverted[inverted.label == 1].head(20)], ignore_index=True)
    inverted.loc[inverted.label == 1, "duration"] = 0
    return {
        "office": generate_flows(rng, (80, 8080)),
        "inverted": inverted,
        # Both classes score higher than on the source, in the same order.
        "offset": generate_flows(rng, (16080, 24080)),
    }


@pytest.fixture(scope="module")
def flow_results(tables, tmp_path_factory, _isolated_environment):
    directory = tmp_path_factory.mktemp("flows")
    for name, table in tables.items():
        write_table(directory, name, **table)
    return run_suite(write_suite(directory, CROSS, **STUDY))


@pytest.fixture(scope="module")
def contexts(flow_results):
    return {name: load_context(flow_results, target=name) for name in ("inverted", "offset", "unlabelled")}


@pytest.fixture(scope="module")
def panels(contexts, build_panel):
    return {
        target: {name: build_panel(context, name) for name in EVIDENCE_PANELS}
        for target, context in contexts.items()
    }


def build_conclusion(context, panels):
    conclusion = Panel("conclusion", "", "")
    build_conclusion_panel(context, PanelBuilder(conclusion, None, synthetic=False), list(panels.values()))
    for statement in (*conclusion.causes, *conclusion.next_steps):
        assert all(panels[name].has_content for name in statement.evidence)
    return conclusion


def write_edited_suite(flow_results, settings):
    """Write the fixture's suite with the TOML `settings` applied to its study."""
    directory, line = flow_results.workspace.root.parent, settings.splitlines()[1]
    return write_suite(directory, CROSS, name="edited", **STUDY | dict([line.split(" = ", 1)]))


def run_suggested_command(context, statement, *options):
    entry = ReportEntry(Diagnosis(context.diagnosis_target, None))
    program, *arguments = shlex.split(entry.add_workspace_option(statement.command))
    result = CliRunner().invoke(app, [*arguments, *options])
    assert (program, result.exit_code) == ("tanbench", 0), result.exception
    return result.stdout


def test_source_shortcut_is_the_cause_and_both_suggested_settings_run(flow_results, contexts, panels):
    conclusion = build_conclusion(contexts["inverted"], panels["inverted"])
    (cause,), (drop, label) = conclusion.causes, conclusion.next_steps
    assert cause.headline.startswith("The detector is worse than chance")
    assert cause.headline.endswith(", because it relies on dst_port, which is a shortcut in the source.")
    assert "1.000 on the source, and 0.000 on the target" in cause.detail
    assert cause.evidence == ["ranking", "permutation", "shortcuts"]
    assert cause.uses_target_labels and drop.uses_target_labels and "test labels" in drop.detail
    assert tomllib.loads(drop.settings) == {"mapper": {"name": "netflow8", "drop": ["dst_port"]}}

    suite = write_edited_suite(flow_results, drop.settings)
    suite.write_text(f"{suite.read_text()}\n{label.settings}")
    results = run_suite(suite, "edited")
    context = load_context(results, target="inverted")
    assert "dst_port" not in context.features
    assert {cell.row["labels_used"] for cell in context.diagnosis_target.budget_cells} == {100}


def test_no_feature_is_blamed_without_permutation_importance(contexts, panels):
    failed = Panel("permutation", "", "", error="ValueError: invalid")
    conclusion = build_conclusion(contexts["inverted"], panels["inverted"] | {"permutation": failed})
    assert "No cause can be named" in conclusion.causes[0].headline
    assert "dst_port" not in repr(conclusion)


def test_no_feature_is_blamed_if_none_matters(contexts, panels):
    permutation = panels["inverted"]["permutation"]
    permutation = replace(
        permutation, measurements=[record | {"value": -0.01} for record in permutation.measurements]
    )
    conclusion = build_conclusion(contexts["inverted"], panels["inverted"] | {"permutation": permutation})
    assert "no single feature accounts for it" in conclusion.causes[0].headline
    assert [step.headline for step in conclusion.next_steps] == ["Label 100 of the target's rows."]


def test_suggested_threshold_is_measured_on_rows_that_it_was_not_fitted_on(contexts, panels):
    context = contexts["offset"]
    conclusion = build_conclusion(context, panels["offset"])
    assert "The ranking holds" in conclusion.causes[0].headline
    assert "the threshold does not fit" in conclusion.causes[0].headline
    (step,) = conclusion.next_steps
    scores, y = context.target_scores.scores, context.target_scores.y
    fitting, held_out = split_in_halves(y, context.create_rng("threshold"))
    assert sorted([*fitting, *held_out]) == list(range(len(y)))
    threshold = float(step.headline.split()[3])
    assert metrics.f1_score(y[fitting], scores[fitting] >= threshold) == 1
    fpr = np.mean(scores[held_out][y[held_out] == 0] >= threshold)
    assert f"would cut false alarms from 100% to {format_percent(fpr)}" in step.headline
    assert get_values(panels["offset"]["thresholds"], "threshold", REFITTED_SCOPE) == {None: threshold}
    assert step.uses_target_labels and "half of the test rows" in step.detail


def test_unlabelled_target_gets_no_cause_and_label_free_steps(
    flow_results, contexts, panels, tmp_path, monkeypatch
):
    conclusion = build_conclusion(contexts["unlabelled"], panels["unlabelled"])
    (cause,), (threshold, label) = conclusion.causes, conclusion.next_steps
    assert "no cause can be established" in cause.headline and "flags 100% of target" in cause.headline
    assert not any(statement.uses_target_labels for statement in (cause, threshold, label))
    edited_results = run_suite(write_edited_suite(flow_results, threshold.settings), "quantile")
    assert load_context(edited_results, target="unlabelled").row["alert_rate"] < 0.05
    monkeypatch.chdir(tmp_path)
    run_suggested_command(
        contexts["unlabelled"], label, "--data-dir", str(flow_results.workspace.root.parent)
    )
    assert len(pd.read_csv("batch.csv")) == 20


def test_adapted_method_is_compared_with_its_control(create_context, build_panel):
    context = create_context("radio", "mlp/dann/r3", scenario="cross")
    conclusion = build_conclusion(context, {"ranking": build_panel(context, "ranking")})
    control_roc_auc = context.diagnosis_target.control.row["roc_auc"]
    assert f"{context.row['roc_auc']:.3f}, against {control_roc_auc:.3f}" in conclusion.causes[-1].detail
    assert "dann" in run_suggested_command(context, conclusion.next_steps[-1])


def test_harmful_adaptation_is_the_first_cause(contexts, build_panel):
    target = contexts["inverted"].diagnosis_target
    adapted_cell = replace(target.cell, row={**target.cell.row, "control_adapter": False})
    context = DiagnosisContext(replace(target, cell=adapted_cell, control=contexts["offset"].cell))
    conclusion = build_conclusion(context, {"ranking": build_panel(context, "ranking")})
    assert "ranks worse than its control" in conclusion.causes[0].headline and len(conclusion.causes) == 2
    assert conclusion.next_steps[0].command.startswith("tanbench compare")


@pytest.mark.parametrize(("fpr", "recall"), [(0.6, 0.9), (0.005, 0.5)])
def test_threshold_with_high_fpr_or_negligible_change_is_not_suggested(contexts, panels, fpr, recall):
    values_by_scope = {
        CURRENT_SCOPE: {"fpr": 0.01, "recall": 0.5, "f1_macro": 0.5},
        REFITTED_SCOPE: {"fpr": fpr, "recall": recall, "f1_macro": 0.7, "threshold": 1.0},
    }
    measurements = [
        {"measure": measure, "scope": scope, "subject": None, "value": value}
        for scope, values in values_by_scope.items()
        for measure, value in values.items()
    ]
    thresholds = replace(panels["offset"]["thresholds"], measurements=measurements)
    conclusion = build_conclusion(contexts["offset"], {"thresholds": thresholds})
    assert "a refitted threshold is not clearly better" in conclusion.causes[0].headline


def test_held_out_family_is_the_first_cause(contexts, panels):
    target = contexts["inverted"].diagnosis_target
    cell = replace(target.cell, row={**target.cell.row, "fold_kind": "family", "fold": "scan"})
    conclusion = build_conclusion(DiagnosisContext(replace(target, cell=cell)), panels["inverted"])
    assert "family scan, which was held out of training" in conclusion.causes[0].headline
    assert "fine-tune" not in repr(conclusion)


@pytest.mark.parametrize(
    ("target", "method", "expected_text"),
    [
        ("tiny", "logistic", "too few to name a cause"),
        ("benign", "logistic", "Every test row is benign"),
        ("shifted", "constant", "the same score"),
    ],
)
def test_degenerate_cell_states_its_limit(create_context, target, method, expected_text):
    conclusion = build_conclusion(create_context(target, method), {})
    assert expected_text in conclusion.causes[0].headline and conclusion.next_steps


def test_csv_has_worst_input_rows_without_addresses_or_formulas(
    tables, contexts, flow_results, build_panel, tmp_path
):
    context = contexts["inverted"]
    panel = build_panel(context, "flows", tmp_path)
    scores = flow_results.sql("FROM scores WHERE cell = ?", [context.row["cell"]])
    for name, errors in (
        ("misses", scores[scores.attack & ~scores.alert].sort_values("score")),
        ("false-alarms", scores[~scores.attack & scores.alert].sort_values("score", ascending=False)),
    ):
        rows = pd.read_csv(tmp_path / f"{name}.csv")
        assert rows.copies.sum() == len(errors) > 0
        assert rows.score.repeat(rows.copies).tolist() == pytest.approx(errors.score.tolist())
        columns = ["packets", "bytes", "src_port", "dst_port"]
        assert (
            rows[columns].to_numpy().tolist()
            == tables["inverted"].loc[rows.row - 1, columns].to_numpy().tolist()
        )
    text = (tmp_path / "misses.csv").read_text(encoding="utf-8")
    assert {row["family"] for row in csv.DictReader(text.splitlines())} == {"scan", f"'{FORMULA_FAMILY}"}
    assert ADDRESS not in repr(panel) + "".join(path.read_text("utf-8") for path in tmp_path.iterdir())


def test_ports_are_summarized_by_commonest_value(panels):
    assert (
        "dst_port. Over benign rows, its commonest values are 80 (100%) on the source, but 16080 (100%) on"
        in get_findings_text(panels["offset"]["shift"])
    )


def test_missed_families_are_named(panels):
    text = get_findings_text(panels["inverted"]["families"])
    assert text.startswith("Missed entirely") and "scan" in text and FORMULA_FAMILY in text
    assert not panels["offset"]["families"].findings


def test_copies_are_counted_by_class_over_the_whole_dataset(contexts, build_panel):
    panel = build_panel(contexts["inverted"], "duplicates")
    assert get_values(panel, "copy_fraction", "attack") == {"office": 0, "inverted": 40 / 220}
    assert get_values(panel, "copy_fraction", "benign") == {"office": 0, "inverted": 0}
    assert "18.2% of inverted's attack rows" in get_findings_text(panel)


def test_rate_is_an_artefact_where_durations_are_zero(contexts, build_panel):
    context = contexts["inverted"]
    assert get_findings_text(build_panel(context, "artefacts")) == (
        "packets_per_s is an artefact where duration_ms is 0: in 0% of source rows and "
        f"{format_percent(context.row['prevalence'])} of target rows."
    )
    assert not build_panel(contexts["offset"], "artefacts").findings


def test_summaries_use_medians_and_never_average_categories():
    formatter = FeatureFormatter({"size": "bytes, both directions"}, ["port"])
    groups = {"here": np.array([10.0, 20, 1e9]), "there": np.array([3000.0, 3000, 3000, 53])}
    assert formatter.compare_values("size", groups) == "its median is 20 here and 3,000 there (bytes)"
    assert formatter.summarize_values("port", groups["there"]) == "3000 (75%), 53 (25%)"
    assert formatter.summarize_values("port", np.arange(1.0, 101)) == "spread, with half from 25 to 75"
    assert compute_category_distance(np.array([1.0, 3]), np.array([2.0, 2, 2, 3])) == 0.75


@pytest.mark.parametrize("seed", range(5))
def test_copy_count_and_rounded_threshold_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(50, size=rng.integers(1, 80)).astype(np.uint64)
    assert count_rows_with_copy(values) == pd.Series(values).duplicated(keep=False).sum()
    scores = rng.normal(1, 10.0**-seed, 200)
    for threshold in (*scores[:5], scores.mean()):
        assert np.array_equal(scores >= round_threshold(threshold, scores), scores >= threshold)
