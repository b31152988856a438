"""What `tanbench run` prints at its end: the messages in full, then a summary and the next command."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from tanbench.cli.output import print_stderr
from tanbench.cli.plan_tables import list_omissions
from tanbench.library.results import Results
from tanbench.report.run_summary import render_run_summary
from tanbench.report.selection import Selection
from tanbench.report.tables import format_count
from tanbench.report.terminal import DEFAULT_WIDTH, get_terminal_width, wrap_line
from tanbench.runner.run import Run

_MAX_OMISSIONS_SHOWN = 10


def _get_program_arguments() -> list[str]:
    """Return the arguments that start this program from the user's shell."""
    program = Path(sys.argv[0])
    arguments = [sys.executable, "-m", "tanbench"] if program.name == "__main__.py" else [sys.argv[0]]
    if shutil.which(name := Path(arguments[0]).name) == arguments[0]:
        arguments[0] = name
    return arguments


def _format_next_command(outcome: Run, workspace: Path | None, data_dir: Path | None) -> str:
    """Return the command to run after `outcome`, with the option `workspace` or `data_dir` that it needs."""
    if outcome.plan.skipped_studies and not outcome.plan.cell_count:
        arguments = ["data", "list", *(["--data-dir", str(data_dir)] if data_dir else [])]
    else:
        arguments = ["leaderboard", *(["--workspace", str(workspace)] if workspace else [])]
    return shlex.join([*_get_program_arguments(), *arguments])


def _iterate_totals(outcome: Run) -> Iterator[str]:
    """Yield the counts of the cells and fits of `outcome`, and of each kind of problem."""
    plan = outcome.plan
    yield (
        f"{format_count(plan.cell_count, 'cell')}: {plan.cached_cell_count:,} cached, "
        f"{outcome.failures.total():,} failed. {format_count(outcome.trained_fit_count, 'fit')} trained."
    )
    problem_counts = {
        "failed cells": outcome.failures.total(),
        "failed metric values": outcome.metric_failures.total(),
        "studies that could not run": len(plan.skipped_studies),
    }
    if problems := [f"{name} ({count:,})" for name, count in problem_counts.items() if count]:
        yield f"See the errors above: {', '.join(problems)}."
    if outcome.is_stored and plan.cell_count:
        yield f"Results are in {outcome.workspace.database}."


def print_run_outcome(
    outcome: Run, *, method: str | None, workspace: Path | None, data_dir: Path | None
) -> None:
    """Print the messages and summary of `outcome`. `method`, `workspace` and `data_dir` are its options."""
    plan, width = outcome.plan, min(get_terminal_width(), DEFAULT_WIDTH)
    omissions = [f"{item.study.table.name}: {line}" for item in plan.studies for line in list_omissions(item)]
    if len(omissions) > _MAX_OMISSIONS_SHOWN:
        omissions[_MAX_OMISSIONS_SHOWN:] = ["`tanbench plan` lists the rest."]
    # Errors are not wrapped, since they hold paths and commands to copy.
    messages = [line for text in omissions for line in wrap_line(text, width)]
    if messages := [*messages, *plan.list_notes(), *outcome.list_problems()]:
        print_stderr(*messages, "")
    if outcome.is_stored and plan.cell_count:
        study_names = [item.study.table.name for item in plan.studies]
        snapshot = Results(outcome.workspace).read_snapshot(study_names, plan.suite.name)
        print(render_run_summary(snapshot.groups, Selection(method=method or "*"), width))
    print_stderr(
        *(line for text in _iterate_totals(outcome) for line in wrap_line(text, width)),
        f"Next: {_format_next_command(outcome, workspace, data_dir)}",
    )
