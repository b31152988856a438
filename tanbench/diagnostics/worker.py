"""Builds one cell's panels. Each cell has its own process: torch and xgboost conflict on macOS."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

from tanbench.diagnostics.cell_selection import DiagnosisTarget
from tanbench.diagnostics.conclusion import build_conclusion_panel
from tanbench.diagnostics.context import DiagnosisContext
from tanbench.diagnostics.panel_builder import PanelBuilder
from tanbench.diagnostics.panels import (
    checkpoint_selection,
    data_leakage,
    domain_distance,
    false_negatives,
    feature_importance,
    feature_shift,
    operating_points,
    projections,
    score_curves,
    split_bias,
    training_curves,
    worst_errors,
)
from tanbench.diagnostics.results import CONCLUSION, Panel, PanelUnavailableError, save_panels
from tanbench.registry import Registry

type PanelFunction = Callable[[DiagnosisContext, PanelBuilder], None]

#: The panels of each section, as (name in SQL, title, function).
SECTIONS: dict[str, list[tuple[str, str, PanelFunction]]] = {
    "Errors": [
        ("flows", "The worst errors", worst_errors.build_worst_errors_panel),
        ("families", "Attack families", false_negatives.build_families_panel),
        ("missed", "Missed against caught attacks", false_negatives.build_false_negatives_panel),
    ],
    "Scores and thresholds": [
        ("ranking", "Ranking", score_curves.build_ranking_panel),
        ("scores", "Score distributions", score_curves.build_scores_panel),
        ("reliability", "Reliability", score_curves.build_reliability_panel),
        ("thresholds", "Thresholds", operating_points.build_thresholds_panel),
        ("captures", "False alarms by capture", operating_points.build_captures_panel),
    ],
    "Shift": [
        ("shift", "Feature shift", feature_shift.build_shift_panel),
        ("gap", "Domain distance", domain_distance.build_distance_panel),
        ("tsne", "t-SNE", projections.build_tsne_panel),
        ("umap", "UMAP", projections.build_umap_panel),
    ],
    "Feature importance": [
        ("permutation", "Permutation importance", feature_importance.build_permutation_panel),
        ("shap", "SHAP importance", feature_importance.build_shap_panel),
        ("lime", "LIME for missed attacks", feature_importance.build_lime_panel),
    ],
    "Data audit": [
        ("duplicates", "Duplicate rows", data_leakage.build_duplicates_panel),
        ("shortcuts", "Shortcut features", data_leakage.build_shortcuts_panel),
        ("artefacts", "Artefact features", data_leakage.build_artefacts_panel),
        ("constants", "Constant features", data_leakage.build_constants_panel),
        ("optimism", "A random split against LOCO", split_bias.build_split_bias_panel),
    ],
    "Training": [
        ("epochs", "Epoch by epoch", training_curves.build_epochs_panel),
        ("selector", "The selector's gain and oracle gap", checkpoint_selection.build_selector_panel),
        ("delta", "Sensitivity to delta", checkpoint_selection.build_delta_panel),
    ],
}


def _build_panel(
    context: DiagnosisContext, empty_panel: Panel, function: PanelFunction, output_directory: Path
) -> Panel:
    """Return a copy of `empty_panel` that `function` has filled, or that holds its error."""
    panel = deepcopy(empty_panel)
    try:
        function(context, PanelBuilder(panel, output_directory, context.row["synthetic"]))
    except PanelUnavailableError as reason:
        panel.reasons.append(str(reason))
    except OSError:
        raise
    except Exception as error:
        # Discard partial output, which could be mistaken for a complete panel.
        return replace(empty_panel, error=f"{type(error).__name__}: {str(error)[:500]}")
    return panel


def build_panels(
    diagnosis_target: DiagnosisTarget,
    plugins: Sequence[Path],
    output_directory: Path,
) -> list[Panel]:
    """Build the panels of `diagnosis_target` with `plugins`, writing files to `output_directory`.

    The last one is the conclusion, which reads the others.
    """
    context = DiagnosisContext(diagnosis_target, plugins)
    panels = [
        _build_panel(context, Panel(name, section, title), function, output_directory)
        for section, steps in SECTIONS.items()
        for name, title, function in steps
    ]
    conclude = partial(build_conclusion_panel, panels=panels)
    return [*panels, _build_panel(context, Panel(CONCLUSION, "", "Conclusion"), conclude, output_directory)]


def write_panels(diagnosis_target: DiagnosisTarget, plugins: Sequence[Path], output_directory: Path) -> None:
    """Write the panels of `diagnosis_target`, built with `plugins`, to `output_directory`."""
    # A model may import a module from its plugin file's directory.
    Registry(plugins)
    save_panels(output_directory, build_panels(diagnosis_target, plugins, output_directory))
