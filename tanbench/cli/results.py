"""Commands on a workspace's results."""

import json
import math
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from tanbench.cli import options
from tanbench.cli.output import print_stderr, print_tables
from tanbench.report.tables import Table, format_count, to_csv

if TYPE_CHECKING:
    from tanbench.library.results import Results

#: `--format table` shows this many rows at most.
_TABLE_ROWS = 10_000


class RowFormat(StrEnum):
    """The formats of query results."""

    table = "table"
    csv = "csv"
    json = "json"


class PageFormat(StrEnum):
    """The formats of the leaderboard."""

    html = "html"
    markdown = "markdown"
    latex = "latex"
    csv = "csv"


def open_results(workspace: Path | None) -> Results:
    """Return the results in `workspace`."""
    from tanbench.library.results import open

    return open(workspace)


def _print_rows(columns: list[str], rows: list[Any], format: RowFormat) -> None:
    if format == RowFormat.csv:
        print(to_csv(columns, rows), end="")
    elif format == RowFormat.json:
        # A column may be selected twice, and JSON has no NaN.
        names = [
            name if name not in columns[:index] else f"{name}_{index}" for index, name in enumerate(columns)
        ]
        finite = ([None if isinstance(v, float) and not math.isfinite(v) else v for v in row] for row in rows)
        lines = (json.dumps(dict(zip(names, row, strict=True)), default=_to_json_value) for row in finite)
        print("[" + ",\n ".join(lines) + "]")
    else:
        cells = [list(map(_format_value, row)) for row in rows[:_TABLE_ROWS]]
        print_tables([Table("", columns, cells)])
        if len(rows) > _TABLE_ROWS:
            print_stderr(f"Only the first {_TABLE_ROWS:,} rows are shown. --format csv gives them all.")


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{round(value, 6):.15g}" if abs(value) >= 1e-3 else f"{value:.3g}"
    return "NULL" if value is None else str(value)


def _to_json_value(value: Any) -> Any:
    return float(value) if hasattr(value, "__float__") else str(value)


def sql(
    query: Annotated[str, Argument(help='Such as "SELECT method, avg(roc_auc) FROM results GROUP BY ALL".')],
    format: RowFormat = RowFormat.table,
    workspace: options.Workspace = None,
) -> None:
    """Query the results. `SHOW TABLES` lists the views."""
    results = open_results(workspace)
    import pyarrow as pa

    # Fetched whole before anything is printed, so that a slow reader does not keep the database open.
    with results.connection(query) as connection:
        relation = connection.sql(query)
        if relation is not None and format == RowFormat.table:
            relation = relation.limit(_TABLE_ROWS + 1)
        # pa.table(relation) would import pandas.
        table = pa.table({}) if relation is None else pa.RecordBatchReader.from_stream(relation).read_all()
    batches = table.to_batches(50_000) if format == RowFormat.csv and len(table) else [table]
    for index, batch in enumerate(batches):
        rows = list(zip(*(column.to_pylist() for column in batch.columns), strict=True))
        if index:
            print(to_csv((), rows, header=False), end="")
        else:
            _print_rows(table.column_names, rows, format)


def leaderboard(
    out: Annotated[
        Path | None, Option(help="Write files into this directory. Without it: the terminal.", metavar="DIR")
    ] = None,
    format: Annotated[PageFormat | None, Option(help="[default with --out: html]")] = None,
    study: options.Studies = None,
    metric: options.Metric = None,
    method: Annotated[str, Option(help="Show only the methods that match.", metavar="GLOB")] = "*",
    docs_url: Annotated[str | None, Option(help="The site's link to the docs.", metavar="URL")] = None,
    source_url: Annotated[str | None, Option(help="The site's link to the source.", metavar="URL")] = None,
    submit_url: Annotated[
        str | None, Option(help="The site's link to how to submit results.", metavar="URL")
    ] = None,
    max_figures: Annotated[
        int | None,
        Option(
            help="The site's figures, besides those of findings and main boards. [default: 48]", metavar="N"
        ),
    ] = None,
    workspace: options.Workspace = None,
) -> None:
    """Rank the methods, and show which differences are real."""
    from tanbench.api import InputError
    from tanbench.report.formats import render_leaderboard
    from tanbench.report.selection import Selection

    if out is not None:
        print(
            open_results(workspace).write_leaderboard(
                out,
                format=format or "html",
                study=study,
                metric=metric,
                method=method,
                docs_url=docs_url,
                source_url=source_url,
                submit_url=submit_url,
                max_figures=max_figures,
            )
        )
    elif format == PageFormat.html:
        raise InputError("--format html writes a site. Add --out DIR.")
    else:
        selection = Selection(metric, method)
        print(
            render_leaderboard(open_results(workspace).read_snapshot(study), selection, format or "terminal"),
            end="",
        )


def compare(
    a: Annotated[str, Argument(help="A method, such as mlp/dann/r3.")],
    b: Annotated[str, Argument(help="The method to set it against.")],
    study: options.Studies = None,
    metric: options.Metric = None,
    format: RowFormat = RowFormat.table,
    workspace: options.Workspace = None,
) -> None:
    """Test two methods against each other, by task and on the mean over tasks."""
    from tanbench.report import comparison

    results = open_results(workspace)
    snapshot = results.read_snapshot(study)
    comparisons = comparison.compare_methods(snapshot, results.workspace, (a, b), metric)
    if format == RowFormat.table:
        print_tables(comparison.build_comparison_tables(comparisons, snapshot))
    else:
        rows = [row for item in comparisons for row in item.iterate_rows()]
        _print_rows(list(rows[0]), [list(row.values()) for row in rows], format)


def export(
    file: Annotated[Path, Argument(help="The file to write: NAME.jsonl, or NAME.jsonl.zst to compress it.")],
    study: options.Studies = None,
    workspace: options.Workspace = None,
) -> None:
    """Write the results and their provenance to a file that is safe to share."""
    print_stderr(
        f"Wrote {format_count(open_results(workspace).export(file, study=study), 'cell')} to {file}."
    )


def merge(
    sources: Annotated[list[Path], Argument(help="Exports, or other workspaces.")],
    workspace: options.Workspace = None,
) -> None:
    """Add other people's results, or the shards of a run."""
    merged = open_results(workspace).merge(*sources)
    print(
        f"{merged.added:,} added, {merged.known:,} already here, "
        f"{format_count(merged.replications, 'replication')}, "
        f"{format_count(len(merged.conflicts), 'conflict')}."
    )
    print_stderr(
        *(
            f"Conflict (same key and hardware, other metrics; the one here is kept): {conflict}"
            for conflict in merged.conflicts
        )
    )
    raise Exit(1 if merged.conflicts else 0)


def remove(
    *,
    suite: Annotated[str | None, Option(help="Every study of this suite.", metavar="NAME")] = None,
    study: Annotated[str | None, Option(help="This study.", metavar="NAME")] = None,
    origin: Annotated[str | None, Option(help="What was merged from this source.", metavar="NAME")] = None,
    dry_run: options.DryRun = False,
    workspace: options.Workspace = None,
) -> None:
    """Delete results, with their history. Options combine."""
    cell_count = open_results(workspace).remove(suite=suite, study=study, origin=origin, dry_run=dry_run)
    cells = format_count(cell_count, "cell")
    print(
        f"Would remove {cells}." if dry_run else f"Removed {cells}. `tanbench clean` frees their artefacts."
    )


def clean(
    *,
    history: Annotated[
        bool, Option("--history", help="Also delete the cells that no suite lists any longer.")
    ] = False,
    dry_run: options.DryRun = False,
    workspace: options.Workspace = None,
) -> None:
    """Free the artefacts that no result needs, and any traffic that only `data inspect` or `plan` cached."""
    freed = open_results(workspace).clean(history=history, dry_run=dry_run)
    rows = [(kind, f"{count:,}", f"{size / 1e6:,.1f}") for kind, (count, size) in freed.items()]
    print_tables([Table("Would free" if dry_run else "Freed", ("Kind", "Count", "MB"), rows)])
