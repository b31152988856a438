"""Renders the leaderboard in each output format."""

from pathlib import Path
from typing import Any

from tanbench.api import InputError, suggest
from tanbench.report.dataset_tables import describe_dataset, get_dataset_records
from tanbench.report.group_notes import get_group_notes, get_method_warnings
from tanbench.report.latex import to_latex
from tanbench.report.leaderboard import build_leaderboard_tables
from tanbench.report.output_directory import write_files
from tanbench.report.paper_tables import iterate_paper_tables
from tanbench.report.selection import Selection
from tanbench.report.studies import create_studies
from tanbench.report.tables import to_csv, to_markdown
from tanbench.report.terminal import get_terminal_width, to_wrapped_terminal
from tanbench.stats.ranking import Ranking
from tanbench.store.derived_tables import iterate_ranking_rows
from tanbench.store.queries import Snapshot

_FILE_EXTENSIONS = {"html": "html", "markdown": "md", "latex": "tex", "csv": "csv"}


def build_leaderboard_rows(snapshot: Snapshot, selection: Selection) -> list[dict[str, Any]]:
    """Return one record per labelled ranking group of `snapshot`, metric and method in `selection`."""
    records = []
    for group in (group for group in selection.get_groups(snapshot) if group.key.labelled):
        warnings = {
            method.name: ", ".join(method_warnings)
            for method, method_warnings in zip(group.methods, get_method_warnings(group), strict=True)
        }
        group_fields = {
            "data": "; ".join(map(describe_dataset, get_dataset_records([group], snapshot))),
            "notes": " ".join(get_group_notes(group)),
        }
        for metric in [selection.metric] if selection.metric else group.settings.headline_metrics:
            rows = iterate_ranking_rows(Ranking(group, metric))
            records += [
                {**row, "beware": warnings[row["method"]], **group_fields}
                for row in rows
                if selection.includes_method(row["method"])
            ]
    return records


def render_leaderboard(snapshot: Snapshot, selection: Selection, format: str = "terminal") -> str:
    """Render the `selection` of `snapshot` in `format`: terminal, markdown, latex or csv."""
    if format == "latex":
        return to_latex(iterate_paper_tables(snapshot, selection)) or "No results yet.\n"
    if format == "csv":
        rows = build_leaderboard_rows(snapshot, selection)
        return to_csv(list(rows[0]), [list(row.values()) for row in rows]) if rows else ""
    tables = build_leaderboard_tables(snapshot, selection)
    if format == "markdown":
        return "\n".join(map(to_markdown, tables))
    width = get_terminal_width()
    return "\n".join(to_wrapped_terminal(table, width) for table in tables)


def write_leaderboard(
    snapshot: Snapshot, selection: Selection, output_directory: Path, format: str, **site_options: Any
) -> Path:
    """Write the `selection` of `snapshot` to `output_directory` in `format`. Return the main file's path.

    `site_options` are the fields of `SiteOptions`.
    """
    if format not in _FILE_EXTENSIONS:
        raise InputError(f"no format is named {format!r}. {suggest(format, _FILE_EXTENSIONS)}")
    # Deferred, so that printing the leaderboard to the terminal does not import matplotlib.
    from tanbench.report.figures import render_paper_figures
    from tanbench.report.site import build_site
    from tanbench.report.site.options import SiteOptions

    if format == "html":
        build_site(snapshot, selection, SiteOptions(**site_options)).write(output_directory, "site")
        return output_directory / "index.html"
    file_name = f"leaderboard.{_FILE_EXTENSIONS[format]}"
    text = render_leaderboard(snapshot, selection, format)
    figures = render_paper_figures(create_studies(snapshot, selection, selection.get_groups(snapshot)))
    # Each format has a separate manifest, so that several formats can use one directory.
    write_files(output_directory, {file_name: text.encode(errors="replace")}, format)
    write_files(output_directory, figures, "figures")
    return output_directory / file_name
