"""The most confident false negatives and false positives, as rows in their own units."""

from typing import Any

import numpy as np
import pyarrow.parquet as pq

from tanbench.api import TIME, Floats, Integers
from tanbench.api.counts import compute_alerts
from tanbench.data.sample_cache import ROWS_FILE, SampleSet
from tanbench.diagnostics.context import DiagnosisContext
from tanbench.diagnostics.panel_builder import PanelBuilder
from tanbench.diagnostics.results import PanelUnavailableError
from tanbench.report.tables import format_count

MAX_CSV_ROWS = 1000
_TABLE_ROWS = 10


def select_worst_rows(margins: Floats, keys: Any, max_count: int) -> tuple[Integers, Integers]:
    """Return the indices of up to `max_count` rows with distinct `keys`, by descending `margins`.

    Each index is the first of its key. Also return the number of rows that have each key.
    """
    _, indices, counts = np.unique(keys, return_index=True, return_counts=True)
    order = np.lexsort((indices, -counts, -margins[indices]))[:max_count]
    return indices[order], counts[order]


def _read_locations(samples: SampleSet, rows: Integers) -> list[tuple[str, int]]:
    """Return the input file and the row number of each of the sample indices `rows`."""
    table = pq.read_table(
        samples.directory / ROWS_FILE,
        columns=["sample", "file", "row"],
        filters=[("sample", "in", rows.tolist())],
    )
    locations = {record["sample"]: (record["file"], record["row"]) for record in table.to_pylist()}
    return [locations[row] for row in rows.tolist()]


def _add_rows(
    context: DiagnosisContext, builder: PanelBuilder, name: str, title: str, rows: Integers, scores: Floats
) -> None:
    """Add the table `title` and the file `name`.csv for the samples `rows`, which have `scores`."""
    samples, features = context.cell.task.target, context.features
    family_codes = samples.column("family")[rows]
    indices, copy_counts = select_worst_rows(
        np.abs(scores - context.row["threshold"]),
        samples.column("vector")[rows] + family_codes.astype(np.uint64),
        MAX_CSV_ROWS,
    )
    worst_rows = rows[indices]
    x, times = samples.column("x")[worst_rows], samples.column(TIME)[worst_rows]
    families = [context.info.families[code] for code in family_codes[indices]]
    leading_columns: dict[str, Any] = {"score": scores[indices].tolist(), "copies": copy_counts.tolist()}
    leading_columns |= {"family": families} if any(families) else {}
    leading_rows = list(zip(*leading_columns.values(), strict=True))
    builder.add_table(
        [*map(str.capitalize, leading_columns), *features],
        [
            [
                f"{score:.3g}",
                f"{count:,}",
                *family,
                *map(context.formatter.format_value, features, values, strict=True),
            ]
            for (score, count, *family), values in zip(leading_rows[:_TABLE_ROWS], x, strict=False)
        ],
        f"{format_count(len(rows), 'row')} in all. The CSV file lists up to {MAX_CSV_ROWS:,} distinct ones.",
        title=title,
    )
    builder.add_csv(
        f"{name}.csv",
        [*leading_columns, "file", "row", TIME, *features],
        [
            [*leading, *location, *(None if np.isnan(value) else _to_number(value) for value in values)]
            for leading, location, values in zip(
                leading_rows,
                _read_locations(samples, worst_rows),
                np.column_stack([times, x]).tolist(),
                strict=True,
            )
        ],
    )


def _to_number(value: float) -> float:
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def build_worst_errors_panel(context: DiagnosisContext, builder: PanelBuilder) -> None:
    """Add to `builder` the misclassified test rows of `context` that are furthest from the threshold.

    Without target labels, add the highest-scoring alerts.
    """
    threshold = context.require_threshold()
    builder.panel.uses_target_labels = context.labelled
    rows, scores = context.cell.test
    is_alert, is_attack = (
        compute_alerts(scores, threshold),
        context.cell.task.target.column("attack")[rows] > 0,
    )
    groups = [("alerts", "The highest-scoring alerts", is_alert)]
    if context.labelled:
        groups = [
            ("misses", "The worst misses", is_attack & ~is_alert),
            ("false-alarms", "The worst false alarms", is_alert & ~is_attack),
        ]
    if not any(mask.any() for _, _, mask in groups):
        outcome = "misclassifies" if context.labelled else "flags"
        raise PanelUnavailableError(f"The {context.row['threshold_rule']} threshold {outcome} no test row.")
    builder.add_text(
        f"The test rows whose scores are furthest from the threshold, {threshold:.3g}, with unscaled "
        "features. Equal rows are listed once. The CSV files add the input file and row number of each."
    )
    units = context.formatter.units
    builder.panel.units = {feature: units[feature] for feature in context.features if feature in units}
    if not context.labelled:
        builder.panel.title = "Alerts"
        builder.add_skip_reason("The target has no labels, so these alerts may be right or wrong.")
    for name, title, mask in groups:
        if mask.any():
            _add_rows(context, builder, name, title, rows[mask], scores[mask])
        else:
            builder.add_skip_reason(f"There are no {name.replace('-', ' ')}.")
