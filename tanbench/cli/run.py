"""The commands `run` and `plan`."""

from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tanbench.cli import options
from tanbench.cli.output import print_stderr, print_tables

Suite = Annotated[Path, Argument(help="A suite file, or the name of a bundled suite such as quickstart.")]
Seeds = Annotated[
    int | None, Option(help="Use this many seeds: the study's first ones, and then the next.", metavar="N")
]
Method = Annotated[
    str | None, Option(help="Only the methods that match, such as xgboost or 'mlp/*'.", metavar="GLOB")
]
Device = Annotated[
    str, Option(help="Where networks and XGBoost train. auto is the CPU.", metavar="auto|cpu|cuda")
]
StandIns = Annotated[bool, Option("--stand-ins", help="Run a study whose data is missing on synthetic data.")]
Shard = Annotated[
    str | None, Option(help="Only part I of N, from 1. Join the parts with `merge`.", metavar="I/N")
]


def run(
    suite: Suite,
    *,
    study: options.Studies = None,
    method: Method = None,
    seeds: Seeds = None,
    jobs: Annotated[int | None, Option(help="Fits at once. [default: one per core]", metavar="N")] = None,
    device: Device = "auto",
    plugins: options.Plugins = None,
    stand_ins: StandIns = False,
    scheduler: Annotated[
        str | None, Option(help="Run on the workers of this Dask scheduler.", metavar="ADDRESS")
    ] = None,
    shard: Shard = None,
    force: Annotated[
        bool, Option("--force", help="Read the data and train again, whatever is cached.")
    ] = False,
    timeout: Annotated[
        float | None,
        Option(help="Fail a fit or an evaluation that takes longer than this.", metavar="SECONDS"),
    ] = None,
    data_dir: options.DataDir = None,
    workspace: options.Workspace = None,
) -> None:
    """Run what a suite still lacks, and print each board's best method."""
    arguments = dict(locals())
    from tanbench.execution.process import WorkerProcess, preload_module
    from tanbench.store.location import get_workspace_directory

    is_cache_possible = get_workspace_directory(workspace).exists()
    try:
        # It imports its modules on another core while this process imports its own.
        with nullcontext() if is_cache_possible else closing(WorkerProcess()) as spare_process:
            if spare_process:
                spare_process.submit(preload_module, "tanbench.runner.worker")
            from tanbench.library.suites import create_request
            from tanbench.runner.run import run_suite

            outcome = run_suite(create_request(**arguments), spare_process)
    except KeyboardInterrupt:
        print_stderr(
            "Stopped. Every finished fit is kept: run the same command, without --force, to continue."
        )
        raise Exit(130) from None
    from tanbench.cli.run_output import print_run_outcome

    print_run_outcome(outcome, method=method, workspace=workspace, data_dir=data_dir)
    raise Exit(1 if outcome.failures or outcome.metric_failures or outcome.plan.skipped_studies else 0)


def plan(
    suite: Suite,
    *,
    study: options.Studies = None,
    method: Method = None,
    seeds: Seeds = None,
    device: Device = "auto",
    plugins: options.Plugins = None,
    stand_ins: StandIns = False,
    shard: Shard = None,
    data_dir: options.DataDir = None,
    workspace: options.Workspace = None,
) -> None:
    """Show a suite's cells and fits, and what is cached, left out or missing. Trains nothing."""
    arguments = dict(locals())
    from tanbench.cli.plan_tables import build_plan_tables
    from tanbench.library.suites import create_request
    from tanbench.planning.plan import plan_suite

    suite_plan = plan_suite(create_request(**arguments))
    print_tables(build_plan_tables(suite_plan))
    print_stderr(*suite_plan.list_notes(), *suite_plan.list_problems())
    raise Exit(1 if suite_plan.skipped_studies else 0)
