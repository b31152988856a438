"""`diagnose`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from tanbench.cli import options
from tanbench.cli.output import print_stderr
from tanbench.cli.results import open_results
from tanbench.report.tables import format_count, strip_control_characters

if TYPE_CHECKING:
    from tanbench.diagnostics.html import ReportEntry


def _format_entry(entry: ReportEntry) -> Iterator[str]:
    """Yield the lines that summarize `entry`: its causes, next steps and findings."""
    marker = " [uses target labels]"
    yield entry.title
    for prefix, statements in (("Cause", entry.conclusion.causes), ("Next", entry.conclusion.next_steps)):
        for statement in statements:
            yield f"{prefix}: {statement.headline}{marker * statement.uses_target_labels}"
            command = statement.command and entry.add_workspace_option(statement.command)
            lines = (statement.detail, *statement.settings.splitlines(), command)
            yield from (f"    {line}" for line in lines if line)
    for finding in entry.findings:
        yield f"- {finding['finding']}{marker * finding['uses_target_labels']}"


def diagnose(
    out: Annotated[
        Path | None,
        Option(help="The report's directory. [default: diagnosis-report, in the workspace]", metavar="DIR"),
    ] = None,
    study: options.Studies = None,
    method: Annotated[
        str | None,
        Option(
            help="The methods that match. [default: each pair's leader and best adapted method]",
            metavar="GLOB",
        ),
    ] = None,
    scenario: Annotated[
        str | None, Option(help="[default: the first of cross, loco, fine-tune, mixed, in]", metavar="KIND")
    ] = None,
    source: Annotated[str | None, Option(help="Only from this dataset.", metavar="NAME")] = None,
    target: Annotated[str | None, Option(help="Only to this dataset.", metavar="NAME")] = None,
    fold: Annotated[
        str | None, Option(help="The held-out capture. [default: the worst]", metavar="NAME")
    ] = None,
    budget: Annotated[float | None, Option(help="[default: the smallest]", metavar="N")] = None,
    seed: Annotated[int | None, Option(help="[default: the first]", metavar="N")] = None,
    cell: Annotated[str | None, Option(help="One cell exactly: `cell` in `results`.", metavar="KEY")] = None,
    jobs: Annotated[int | None, Option(help="Cells at a time. [default: one per core]", metavar="N")] = None,
    plugins: options.Plugins = None,
    workspace: options.Workspace = None,
) -> None:
    """Show why a detector fails on the new network. Trains no method again."""
    arguments = {name: value for name, value in locals().items() if name != "workspace"}
    report = open_results(workspace).diagnose(**arguments)
    diagnosed = [entry for entry in report.entries if entry.diagnosis.panels]
    for entry in diagnosed:
        print(*map(strip_control_characters, _format_entry(entry)), "", sep="\n")
    print_stderr(*report.problems)
    if not report.stored:
        print_stderr("The database is locked. The next command will ingest the measurements.")
    cached = sum(entry.diagnosis.cached for entry in diagnosed)
    print_stderr(
        f"{format_count(len(diagnosed), 'cell')} diagnosed, {cached} from the cache. Open {report.index}."
    )
    if report.problems:
        raise Exit(1)
