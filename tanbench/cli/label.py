"""The commands under `label`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tanbench.cli import options
from tanbench.cli.output import print_stderr
from tanbench.report.tables import format_count, strip_control_characters

if TYPE_CHECKING:
    from tanbench.labelling.pool import Pool
    from tanbench.labelling.records import Answer
    from tanbench.library.labels import Labeller

app = typer.Typer(help="Build a detector for your own logs from a few labels.", no_args_is_help=True)

Audit = Annotated[
    bool, Option("--audit", help="Random flows that measure the detector, and are never trained on.")
]
Classifier = Annotated[
    str | None, Option(help="Kept for later batches. [default: extra-trees]", metavar="NAME")
]
Strategy = Annotated[
    str | None, Option(help="Kept for later batches. [default: diverse-margin]", metavar="NAME")
]
#: `ask` trains again after this many answers.
_ASK_BATCH_SIZE = 10
_ANSWERS: dict[str, Answer] = {"a": "attack", "b": "benign", "s": "skip"}


def _open_labeller(workspace: Path | None, plugins: list[Path] | None) -> Labeller:
    from tanbench.library.labels import Labeller
    from tanbench.library.paths import open_workspace
    from tanbench.registry import Registry

    return Labeller(open_workspace(workspace), Registry(plugins or ()))


def _describe_pool(pool: Pool) -> list[str]:
    skipped, flow_count = pool.summary["skipped_files"], pool.summary["flow_count"]
    sample = f", through a sample of {len(pool):,}" if len(pool) < flow_count else ""
    return [
        *(f"Skipped {file}: {reason}." for file, reason in list(skipped.items())[:10]),
        f"Selecting from {format_count(flow_count, 'flow')}{sample}.",
    ]


@app.command("next")
def write_next_batch(
    dataset: options.Reader,
    path: options.DataPath = None,
    *,
    out: Annotated[Path, Option(help="The .csv file to write.", metavar="FILE")],
    count: Annotated[int, Option(help="The number of flows.", metavar="N")] = 20,
    audit: Audit = False,
    classifier: Classifier = None,
    strategy: Strategy = None,
    suite: options.DefiningSuite = None,
    plugins: options.Plugins = None,
    data_dir: options.DataDir = None,
    workspace: options.Workspace = None,
) -> None:
    """Write the flows that are most worth labelling, with an empty `label` column."""
    from tanbench.labelling.batch_files import write_batch

    labeller = _open_labeller(workspace, plugins)
    labeller.check_batch_path(out)
    log, pool = labeller.open_log(dataset, path, suite=suite, data_dir=data_dir)
    rows = labeller.select_batch(log, pool, count, audit=audit, classifier=classifier, strategy=strategy)
    write_batch(out, rows)
    print_stderr(
        *_describe_pool(pool),
        f"Wrote {format_count(len(rows), 'flow')} to {out}. Fill in `label` with attack, benign or skip, "
        "and pass the file to `tanbench label add`.",
    )


@app.command("add")
def add_batch(
    file: Annotated[Path, Argument(help="A file from `label next`, with answers in `label`.")],
    *,
    replace: Annotated[bool, Option("--replace", help="Let its answers overrule saved ones.")] = False,
    workspace: options.Workspace = None,
) -> None:
    """Save the answers in a batch file. The exit status is 1 if any of them conflict."""
    added = _open_labeller(workspace, None).add(file, replace=replace)
    counts = added.counts
    print_stderr(
        *(f"Conflict: {conflict}" for conflict in added.conflicts),
        f"Saved {counts['attack']} attack, {counts['benign']} benign and {counts['skip']} skipped."
        + f" {added.unchanged_count} were saved before." * bool(added.unchanged_count),
    )
    if added.conflicts:
        raise typer.Exit(1)


def _prompt_for_answer(row: dict[str, Any], number: int) -> Answer | None:
    """Show `row` as flow `number`, and return the answer, or None to quit."""
    shown = {name: value for name, value in row.items() if name not in ("label", "key") and value is not None}
    print(
        f"\nFlow {number}",
        *(strip_control_characters(f"  {name:<14}{shown[name]}") for name in shown),
        sep="\n",
    )
    while True:
        try:
            reply = input("[a]ttack, [b]enign, [s]kip or [q]uit? ").strip().casefold()
        except EOFError, KeyboardInterrupt:
            return None
        if reply in ("q", "quit"):
            return None
        if answer := next((word for letter, word in _ANSWERS.items() if reply in (letter, word)), None):
            return answer


@app.command("ask")
def ask_in_terminal(
    dataset: options.Reader,
    path: options.DataPath = None,
    *,
    count: Annotated[
        int | None, Option(help="Stop after this many flows. [default: when you quit]", metavar="N", min=1)
    ] = None,
    audit: Audit = False,
    classifier: Classifier = None,
    strategy: Strategy = None,
    suite: options.DefiningSuite = None,
    plugins: options.Plugins = None,
    data_dir: options.DataDir = None,
    workspace: options.Workspace = None,
) -> None:
    """Label flows in the terminal. Each answer is saved at once."""
    from tanbench.labelling.selection import PoolExhaustedError

    labeller = _open_labeller(workspace, plugins)
    log, pool = labeller.open_log(dataset, path, suite=suite, data_dir=data_dir)
    print_stderr(*_describe_pool(pool))
    answer_count = 0
    rows: list[dict[str, Any]] = []
    while answer_count != count:
        if not rows:
            size = min(_ASK_BATCH_SIZE, count - answer_count if count else _ASK_BATCH_SIZE)
            try:
                rows = labeller.select_batch(
                    log, pool, size, audit=audit, classifier=classifier, strategy=strategy
                )
            except PoolExhaustedError:
                break
        row = rows.pop(0)
        if (answer := _prompt_for_answer(row, answer_count + 1)) is None:
            break
        labeller.save_answer(row["key"], answer)
        answer_count += 1
    print(f"\n{labeller.status()}")


@app.command("status")
def print_status(*, plugins: options.Plugins = None, workspace: options.Workspace = None) -> None:
    """Show the labels so far, whether to stop, and the audit's precision and recall."""
    print(_open_labeller(workspace, plugins).status())
