"""Plans and runs a suite."""

import annotationlib
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tanbench.api import InputError, suggest
from tanbench.library.paths import Location, OneOrMany, Plugins, open_workspace, parse_plugins, to_tuple
from tanbench.library.results import Results

if TYPE_CHECKING:
    import pandas as pd

    from tanbench.planning.plan import Request

_PLAN_COLUMNS = (
    "study",
    "scenario",
    "source",
    "target",
    "fold",
    "budget",
    "method",
    "track",
    "seed",
    "cached",
)


def _create_method_filter(pattern: str) -> Callable[[str], bool]:
    from tanbench.report.selection import Selection

    return Selection(method=pattern).includes_method


def create_request(
    suite: Location | Mapping[str, Any],
    *,
    workspace: Location | None = None,
    data_dir: Location | None = None,
    datasets: Mapping[str, Any] | None = None,
    study: OneOrMany = None,
    method: str | None = None,
    seeds: int | None = None,
    jobs: int | None = None,
    device: str = "auto",
    plugins: Plugins = None,
    stand_ins: bool = False,
    scheduler: str | None = None,
    shard: str | None = None,
    force: bool = False,
    timeout: float | None = None,
    quiet: bool = False,
) -> Request:
    """Return the request to run `suite`. The other parameters are the options of `tanbench run`."""
    from tanbench.data.datasets import get_data_directory
    from tanbench.library.frames import define_frame_datasets
    from tanbench.planning.plan import Request
    from tanbench.registry import Registry
    from tanbench.suite import read_suite

    if not isinstance(suite, str | os.PathLike | Mapping):
        raise InputError(
            f"a suite is a file's path, a bundled suite's name or a dict, not {type(suite).__name__}."
        )
    if not isinstance(datasets, Mapping | None):
        raise InputError(f"datasets must be a dict of DataFrames by name, not {type(datasets).__name__}.")
    for name, value, expected_type, description in (
        ("seeds", seeds, Integral, "an int"),
        ("jobs", jobs, Integral, "an int"),
        ("timeout", timeout, Real, "a number"),
        ("method", method, str, "a string"),
        ("shard", shard, str, 'a string such as "1/4"'),
    ):
        if value is not None and not isinstance(value, expected_type):
            raise InputError(f"{name} must be {description}, not {value!r}.")
    source, store, plugin_list = (
        suite if isinstance(suite, Mapping) else Path(suite),
        open_workspace(workspace),
        parse_plugins(plugins),
    )
    overrides = {}
    if datasets or isinstance(source, Mapping):
        overrides = define_frame_datasets(
            read_suite(source)[1], datasets or {}, Registry(plugin_list), store.tables
        )
    return Request(
        suite=source,
        workspace=store,
        data_directory=get_data_directory(data_dir),
        dataset_overrides=overrides,
        studies=to_tuple(study),
        includes_method=None if method is None else _create_method_filter(method),
        seeds=seeds,
        plugins=plugin_list,
        stand_ins=stand_ins,
        device=device,
        shard=shard,
        jobs=jobs,
        scheduler=scheduler,
        force=force,
        timeout=timeout,
        quiet=quiet,
    )


def _parse_options(suite: Location | Mapping[str, Any], options: Mapping[str, Any]) -> Request:
    valid = inspect.signature(create_request, annotation_format=annotationlib.Format.STRING).parameters
    for name in options.keys() - valid.keys():
        raise InputError(f"unknown option {name!r}. {suggest(name, valid)}")
    return create_request(suite, **options)


def run(suite: Location | Mapping[str, Any], **options: Any) -> pd.DataFrame:
    """Run `suite`, a file, a bundled suite's name or a dict, and return its studies' rows of `results`.

    `options` are those of `tanbench run`, with `quiet`, and `datasets` for DataFrames by name. `plugins` may
    hold spec objects. Missing data and failed cells give a warning.
    """
    from tanbench.runner.run import run_suite

    outcome = run_suite(_parse_options(suite, options))
    if outcome.plan.skipped_studies and not outcome.plan.studies:
        raise InputError("\n".join(outcome.list_problems()))
    for problem in outcome.list_problems():
        warnings.warn(problem, stacklevel=2)
    if not options.get("quiet"):
        for note in outcome.plan.list_notes():
            print(note, file=sys.stderr)
    names = [study.study.table.name for study in outcome.plan.studies]
    return Results(outcome.workspace).sql(
        "FROM results WHERE suite = ? AND list_contains(?, study) ORDER BY ALL",
        [outcome.plan.suite.name, names],
    )


def plan(suite: Location | Mapping[str, Any], **options: Any) -> pd.DataFrame:
    """Return one row per cell that `run` would compute for `suite` and `options`. Nothing is trained."""
    import pandas as pd

    from tanbench.planning.plan import plan_suite

    suite_plan = plan_suite(_parse_options(suite, options))
    for problem in suite_plan.list_problems():
        warnings.warn(problem, stacklevel=2)
    rows = [
        (
            study.study.table.name,
            task.scenario,
            task.source_name,
            task.target.name,
            task.definition.fold,
            task.budget,
            method.name,
            method.get_track(task),
            seed,
            evaluation.key in suite_plan.cached_keys,
        )
        for study in suite_plan.studies
        for task, method, seed, evaluation in study.cells
    ]
    return pd.DataFrame(rows, columns=list(_PLAN_COLUMNS))
