"""Loads the context of a diagnosis, and reads its panels."""

from tanbench.diagnostics.cell_selection import CellFilter, load_diagnosis_target, select_cells
from tanbench.diagnostics.context import DiagnosisContext


def load_context(results, snapshot=None, **filters):
    """Return the context of the one cell of `results` that `filters` select."""
    (selected,) = select_cells(snapshot or results.read_snapshot(), CellFilter(**filters))
    with results.connection() as connection:
        return DiagnosisContext(
            load_diagnosis_target(
                connection, results.workspace, selected.cell, selected.control, selected.reason
            )
        )


def get_values(panel, measure, scope):
    actual = (
        record for record in panel.measurements if (record["measure"], record["scope"]) == (measure, scope)
    )
    return {record["subject"]: record["value"] for record in actual}


def get_findings_text(panel):
    return " ".join(record["finding"] for _, record in panel.findings)
