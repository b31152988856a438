"""The table of each method's scoring time and model size."""

import numpy as np

from tanbench.api import Floats
from tanbench.report.studies import Study
from tanbench.report.tables import Table, format_number
from tanbench.stats.ranking_groups import RankingGroup


def _format_median(values: Floats) -> str:
    recorded = values[~np.isnan(values)]
    median = float(np.median(recorded)) if len(recorded) else None
    return format_number(median, ",.0f" if (median or 0) >= 100 else ".3g")


def build_cost_table(study: Study, group: RankingGroup, max_row_count: int) -> Table | None:
    """Return the costs of the leading `max_row_count` methods of `group` in `study`. None if unrecorded."""
    microseconds = 1e6 * group.get_values("scoring_seconds") / group.get_values("n_test")
    kilobytes = group.get_values("model_bytes") / 1e3
    ranking = study.get_ranking(group)
    entries = study.get_displayed_entries(ranking)[:max_row_count]
    if not entries or (np.isnan(microseconds).all() and np.isnan(kilobytes).all()):
        return None
    rows = [
        (
            study.display_names[entry.method.name],
            format_number(entry.mean if entry.position else None),
            _format_median(microseconds[entry.index]),
            _format_median(kilobytes[entry.index]),
        )
        for entry in entries
    ]
    machines = sorted(set(group.cells.columns["hardware"][group.index[group.ok]]))
    notes = [
        f"Medians over the cells of “{study.format_title(group)}”. The time covers scaling and scoring the "
        "test samples during the run, and not reading or mapping them. The size is the mean "
        "over a fit's saved checkpoints.",
        f"Measured on {machines[0]}."
        if len(machines) == 1
        else f"Measured on {len(machines)} kinds of hardware, so the times may not be comparable.",
    ]
    columns = ("Method", ranking.metric_info.axis_label, "Scoring (µs per sample)", "Model size (kB)")
    return Table("Scoring time and model size", columns, rows, notes, ascending_columns=columns[2:])
