"""A selector's gain over the control selector, and its sensitivity to delta (Jin, Tables 10, 11, S1)."""

import json
from collections import defaultdict
from typing import Any

import numpy as np

from tanbench.api import Evidence, InputError, Labelled, Streams
from tanbench.diagnostics.context import DiagnosisContext
from tanbench.diagnostics.panel_builder import PanelBuilder
from tanbench.diagnostics.panels.training_curves import NO_ORACLE_HINT
from tanbench.diagnostics.results import PanelUnavailableError
from tanbench.registry import Registry
from tanbench.report.plotting import FOREGROUND, MUTED, PALETTE, format_label, get_series_style
from tanbench.report.tables import format_count, format_number
from tanbench.store.model_store import ModelStore
from tanbench.store.stored_results import StoredCell

DELTAS = (0.0, 0.0001, 0.001, 0.005, 0.01, 0.05)
_TOLERANCE_PARAMETER = "delta"
_MAX_SEEDS = 20


def _get_selector_parameters(cell: StoredCell) -> dict[str, Any]:
    return json.loads(cell.row["parameters"])["selector"]


def _get_cells_by_selector(context: DiagnosisContext) -> dict[str, list[StoredCell]]:
    """Return the cells of the diagnosed selector or, if it is the control, of one setting of each other."""
    cells_by_selector: dict[str, list[StoredCell]] = defaultdict(list)
    for cell in context.diagnosis_target.selector_cells:
        if not cell.row["control_selector"]:
            cells_by_selector[cell.row["selector"]].append(cell)
    if not cells_by_selector:
        raise PanelUnavailableError(
            "This classifier and adapter ran with no selector other than the control."
        )
    if context.row["selector"] in cells_by_selector:
        return {context.row["selector"]: cells_by_selector[context.row["selector"]]}
    label_by_plugin: dict[str, str] = {}
    for name in sorted(cells_by_selector, key=len):
        label_by_plugin.setdefault(_get_selector_parameters(cells_by_selector[name][0])["name"], name)
    return {name: cells_by_selector[name] for name in label_by_plugin.values()}


def build_selector_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` the per-seed gain of the selectors in `context` over the control selector."""
    cells_by_selector = _get_cells_by_selector(context)
    context.require_both_classes()
    builder.panel.uses_target_labels = True
    controls = {
        cell.row["seed"]: cell.row
        for cell in context.diagnosis_target.selector_cells
        if cell.row["control_selector"]
    }
    if not controls:
        raise PanelUnavailableError("The study has no control selector to compare with.")
    builder.add_text(
        "Every seed of this task, on all test rows. tanbench compare says whether a gain is real."
    )
    for number, (name, cells) in enumerate(cells_by_selector.items(), 1):
        pairs = [(cell.row, controls[cell.row["seed"]]) for cell in cells if cell.row["seed"] in controls]
        pairs = [(row, control_row) for row, control_row in pairs if row["roc_auc"] is not None]
        if pairs:
            _add_selector_gain(builder, f"selector-gain-{number}", name, pairs)
    if context.row["regret"] is None:
        builder.add_skip_reason(f"No oracle gap. {NO_ORACLE_HINT}")


def _add_selector_gain(
    builder: PanelBuilder, file_stem: str, name: str, pairs: list[tuple[Any, Any]]
) -> None:
    control, seeds = pairs[0][1]["selector"], [str(row["seed"]) for row, _ in pairs]
    columns: dict[str, tuple[str, str, list[Any]]] = {
        "control_epoch": (
            f"Epoch, {control}",
            "d",
            [control_row["selected_epoch"] for _, control_row in pairs],
        ),
        "epoch": (f"Epoch, {name}", "d", [row["selected_epoch"] for row, _ in pairs]),
        "oracle_epoch": ("Epoch, oracle", "d", [row["oracle_epoch"] for row, _ in pairs]),
        "roc_auc": (f"ROC-AUC, {name}", ".3f", [row["roc_auc"] for row, _ in pairs]),
        "roc_auc_gain": (
            "ROC-AUC gain",
            "+z.3f",
            [row["roc_auc"] - control_row["roc_auc"] for row, control_row in pairs],
        ),
        "average_precision_gain": (
            "AP gain",
            "+z.3f",
            [row["average_precision"] - control_row["average_precision"] for row, control_row in pairs],
        ),
        "oracle_gap": ("Oracle gap", ".3f", [row["regret"] for row, _ in pairs]),
    }
    for measure, (_, _, values) in columns.items():
        for seed, value, (row, _) in zip(seeds, values, pairs, strict=True):
            builder.add_measurement(
                measure,
                value,
                name,
                seed,
                row["n_test"],
                uses_labels=measure not in ("epoch", "control_epoch"),
            )
    builder.add_table(
        ["Seed", *(title for title, _, _ in columns.values())],
        [
            [seed, *(format_number(values[index], spec) for _, spec, values in columns.values())]
            for index, seed in enumerate(seeds)
        ],
    )
    gains, gaps = (np.array(columns[key][2], float) for key in ("roc_auc_gain", "oracle_gap"))
    with builder.add_axes(
        file_stem, f"What {name} gains over {control}, and what the oracle would add."
    ) as axes:
        positions = np.arange(len(seeds))
        axes.bar(positions - 0.2, gains, 0.4, color=PALETTE[0], label=f"gain of {format_label(name, 24)}")
        if np.isfinite(gaps).any():
            axes.bar(positions + 0.2, gaps, 0.4, color=PALETTE[4], label="oracle gap")
        axes.axhline(0, color=MUTED, linewidth=0.8)
        step = -(-len(seeds) // 20)
        axes.set_xticks(positions[::step], seeds[::step], rotation=90 * (len(seeds) > 7))
        axes.set(xlabel="seed", ylabel="difference in target ROC-AUC")
    builder.add_finding(
        40,
        f"Against {control}, {name} changes target ROC-AUC by {gains.mean():+z.3f} on average. It is ahead "
        f"on {np.sum(gains > 1e-12)} and behind on {np.sum(gains < -1e-12)} "
        f"of {format_count(len(gains), 'seed')}.",
    )


def build_delta_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` the epoch that each selector in `context` chooses at other values of delta."""
    cells_by_selector = {
        name: cells
        for name, cells in _get_cells_by_selector(context).items()
        if _TOLERANCE_PARAMETER in _get_selector_parameters(cells[0])
    }
    if not cells_by_selector:
        raise PanelUnavailableError(
            f"No selector of this method has a parameter named {_TOLERANCE_PARAMETER}."
        )
    builder.panel.uses_target_labels = any(
        cells[0].row["target_epochs"] for cells in cells_by_selector.values()
    )
    builder.add_text(
        "The selector chooses again from the stored epochs, "
        f"at each {_TOLERANCE_PARAMETER}. Nothing is trained."
    )
    if not builder.panel.uses_target_labels:
        builder.add_skip_reason(
            "Epochs only. Target ROC-AUC needs both classes, and oracle = true in the study."
        )
    for number, (name, cells) in enumerate(cells_by_selector.items(), 1):
        configured_delta = _get_selector_parameters(cells[0])[_TOLERANCE_PARAMETER]
        deltas = sorted({*DELTAS, configured_delta})
        try:
            replays = {
                cell.row["seed"]: _replay_selector(cell, context.registry, deltas)
                for cell in cells[:_MAX_SEEDS]
            }
        except InputError as error:
            raise PanelUnavailableError(f"The selector cannot choose again: {error}") from None
        for seed, (epochs, scores) in replays.items():
            for delta, epoch, score in zip(deltas, epochs, scores, strict=True):
                builder.add_measurement("epoch", epoch, f"{name} at {delta:g}", str(seed), uses_labels=False)
                if builder.panel.uses_target_labels:
                    builder.add_measurement("roc_auc", score, f"{name} at {delta:g}", str(seed))
        values = np.array([replay[builder.panel.uses_target_labels] for replay in replays.values()], float)
        caption = (
            f"{name} at each {_TOLERANCE_PARAMETER}, over {format_count(len(values), 'seed')}. "
            f"The study ran {configured_delta:g}."
        )
        with builder.add_axes(f"delta-{number}", caption) as axes:
            lines = axes.plot(values.T, color=MUTED, linewidth=0.7, alpha=0.7)
            lines[0].set_label("one seed")
            axes.plot(values.mean(axis=0), label="mean", **get_series_style(0))
            axes.axvline(
                deltas.index(configured_delta), color=FOREGROUND, linewidth=0.8, linestyle=":", label="as run"
            )
            axes.set_xticks(range(len(deltas)), [f"{delta:g}" for delta in deltas])
            y_label = "target ROC-AUC" if builder.panel.uses_target_labels else "chosen epoch"
            axes.set(xlabel=_TOLERANCE_PARAMETER, ylabel=y_label)


def _replay_selector(
    cell: StoredCell, registry: Registry, deltas: list[float]
) -> tuple[list[Any], list[Any]]:
    """Return the epoch that the selector of `cell` chooses at each of `deltas`, and its target ROC-AUC."""
    settings, row = _get_selector_parameters(cell), cell.row
    spec = registry.get("selector", settings.pop("name")).spec
    if spec.sees != "nothing" and not spec.needs_records:
        raise InputError(f"{spec.name} reads the target's rows, and only records are replayed.")
    model_store = ModelStore(cell.workspace)
    checkpoints = [checkpoint for fit in row["fits"] for checkpoint in model_store.load(fit).checkpoints]
    if len(checkpoints) < 2:
        raise InputError("the method keeps one model, and no epochs to choose from.")
    empty_features = np.empty((0, 0), np.float32)
    evidence = Evidence(
        checkpoints, Labelled(empty_features, np.empty(0, np.int64)), empty_features, Streams((row["seed"],))
    )

    def select_index(delta: float) -> int:
        try:
            return spec.choose(spec.params.model_validate(settings | {_TOLERANCE_PARAMETER: delta}), evidence)
        except Exception as error:
            raise InputError(f"{spec.name} fails on the records alone ({type(error).__name__}).") from None

    if checkpoints[select_index(settings[_TOLERANCE_PARAMETER])].epoch != row["selected_epoch"]:
        raise InputError(f"from the records alone, {spec.name} does not take the epoch that it took.")
    indices = [select_index(delta) for delta in deltas]
    history = row["target_epochs"]
    return [checkpoints[index].epoch for index in indices], [
        history and history[index]["roc_auc"] for index in indices
    ]
