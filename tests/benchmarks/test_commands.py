"""Each command, through the command line and through Python, at a usual size and at ten times that.

TANBENCH_BENCH_SCALE multiplies the sizes. The command line's times include start-up. Python's do not.
"""

import os
import shlex
import subprocess
import tomllib
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import pytest

import tanbench
from tanbench.authoring import check_plugin
from tanbench.report.formats import render_leaderboard
from tanbench.report.selection import Selection
from tanbench.store import schema
from tests.benchmarks.command_inputs import (
    copy_workspace,
    write_format_1_workspace,
    write_replicated_workspace,
    write_zeek_log,
)
from tests.benchmarks.workloads import TANBENCH

SCALE = float(os.environ.get("TANBENCH_BENCH_SCALE", "1"))
CELL_COUNTS, FLOW_COUNTS = ([round(size * SCALE), round(10 * size * SCALE)] for size in (1000, 100_000))
INTERFACES = ["cli", "python"]
VIEWS = list(tomllib.loads(Path(schema.__file__).with_name("columns.toml").read_text())["views"])
#: The command line adds start-up and printing to the same query, so these cover its range.
CLI_VIEWS = ["results", "metrics", "scores", "rankings"]
FIT = {"scenario": "mixed", "seed": 2024}
FIT_OPTIONS = "--scenario mixed --seed 2024"
#: Each command's arguments, and its equivalent on `Results`. Both run in the directory of the inputs.
RESULT_COMMANDS = {
    "run suite.toml": lambda _: tanbench.run("suite.toml", quiet=True),
    "plan suite.toml": lambda _: tanbench.plan("suite.toml", quiet=True),
    "leaderboard": lambda results: results.leaderboard(),
    "leaderboard --format latex": lambda results: render_leaderboard(
        results.read_snapshot(), Selection(), "latex"
    ),
    "compare logistic/coral logistic/none": lambda results: results.compare(
        "logistic/coral", "logistic/none"
    ),
    "export again.jsonl": lambda results: results.export("again.jsonl"),
    "export again.jsonl.zst": lambda results: results.export("again.jsonl.zst"),
    "merge export.jsonl --workspace merged": lambda _: tanbench.open("merged-python").merge("export.jsonl"),
    "clean": lambda results: results.clean(),
    "model export logistic/none --scenario in --target a --seed 0 --out model.onnx": lambda results: (
        results.export_model("logistic/none", "model.onnx", scenario="in", target="a", seed=0)
    ),
}


@pytest.fixture
def time_interface(benchmark, monkeypatch):
    """Return a function that times `arguments` on the command line, or else `function`, in `directory`."""

    def time_once(interface, directory, arguments, function=None, input_path=None):
        def run_cli():
            with ExitStack() as stack:
                stdin = stack.enter_context(input_path.open("rb")) if input_path else None
                subprocess.run(
                    [*TANBENCH, *shlex.split(arguments)], stdin=stdin, stdout=subprocess.DEVNULL, check=True
                )

        monkeypatch.chdir(directory)
        start_seconds = sum(os.times()[:4])
        benchmark.pedantic(run_cli if interface == "cli" else lambda: function(tanbench.open()), rounds=1)
        benchmark.extra_info["cpu_seconds"] = round(sum(os.times()[:4]) - start_seconds, 2)

    return time_once


@pytest.fixture(scope="module", params=CELL_COUNTS, ids="{} cells".format)
def cell_count(request):
    return request.param


@pytest.fixture(scope="module")
def results_directory(cell_count, tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    write_replicated_workspace(directory, cell_count)
    tanbench.open(directory / "results").export(directory / "export.jsonl")
    write_format_1_workspace(directory / "format1", cell_count)
    return directory


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("arguments", RESULT_COMMANDS, ids=lambda arguments: " ".join(arguments.split()[:2]))
def test_results(time_interface, results_directory, arguments, interface):
    time_interface(interface, results_directory, arguments, RESULT_COMMANDS[arguments])


@pytest.mark.parametrize(("view", "interface"), [*product(VIEWS, ["python"]), *product(CLI_VIEWS, ["cli"])])
def test_sql(time_interface, results_directory, view, interface):
    query = "SELECT method, avg(score) FROM scores GROUP BY ALL" if view == "scores" else f"FROM {view}"
    time_interface(interface, results_directory, f"sql '{query}'", lambda results: results.sql(query))


@pytest.mark.parametrize("interface", INTERFACES)
def test_migrate(time_interface, results_directory, tmp_path, interface):
    copy_workspace(results_directory / "format1", tmp_path / "results")
    query = "SELECT count(*) FROM results"
    time_interface(interface, tmp_path, f"sql '{query}'", lambda results: results.sql(query))


@pytest.fixture(scope="module", params=INTERFACES)
def removal(request, results_directory, tmp_path_factory):
    """An interface, and a directory with its own copy of the workspace."""
    directory = tmp_path_factory.mktemp("removal")
    copy_workspace(results_directory / "results", directory / "results")
    return request.param, directory


def test_remove(time_interface, removal):
    time_interface(*removal, "remove --study s", lambda results: results.remove(study="s"))


def test_clean_after_remove(time_interface, removal):
    time_interface(*removal, "clean", lambda results: results.clean())
    assert not list((removal[1] / "results" / "fits").iterdir()), "run test_remove first"


@pytest.fixture(scope="module", params=FLOW_COUNTS, ids="{} flows".format)
def log_directory(request, quickstart, tmp_path_factory):
    directory = tmp_path_factory.mktemp("log")
    write_zeek_log(directory / "conn.log", request.param)
    copy_workspace(quickstart, directory / "results")
    return directory


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_score(time_interface, log_directory, suffix, interface):
    time_interface(
        interface,
        log_directory,
        f"score xgboost zeek conn.log {FIT_OPTIONS} --out scores.{suffix}",
        lambda results: results.score("xgboost", "zeek", "conn.log", out=f"scores.{suffix}", **FIT),
    )
    (log_directory / f"scores.{suffix}").unlink()


def test_score_standard_input(time_interface, log_directory):
    arguments = f"score xgboost zeek - {FIT_OPTIONS}"
    time_interface("cli", log_directory, arguments, input_path=log_directory / "conn.log")


def test_data_inspect(time_interface, log_directory):
    time_interface("cli", log_directory, "data inspect zeek conn.log")


@pytest.fixture(scope="module")
def labeller(log_directory):
    """It has 60 labels, in the workspace of `log_directory`."""
    labeller = tanbench.open(log_directory / "results").labeller()
    labeller.add(answer_batch(labeller, log_directory, 60))
    return labeller


def answer_batch(labeller, directory, count=20):
    batch = labeller.next("zeek", directory / "conn.log", count=count)
    return batch.assign(label=(batch["dst_port"] < 400) * 1)


@pytest.mark.parametrize("interface", INTERFACES)
def test_label_add(time_interface, log_directory, labeller, interface):
    answer_batch(labeller, log_directory).to_csv(log_directory / "batch.csv", index=False)
    time_interface(interface, log_directory, "label add batch.csv", lambda _: labeller.add("batch.csv"))


@pytest.mark.parametrize("interface", INTERFACES)
def test_label_status(time_interface, log_directory, labeller, interface):
    time_interface(interface, log_directory, "label status", lambda _: labeller.status())


@pytest.mark.parametrize(("name", "interface"), [("logistic", "cli"), ("logistic", "python"), ("mlp", "cli")])
def test_plugins_check(time_interface, tmp_path, name, interface):
    time_interface(interface, tmp_path, f"plugins check {name}", lambda _: check_plugin(name))


@pytest.mark.parametrize("arguments", ["--help", "plugins list", "data list", "run quickstart"])
def test_without_inputs(time_interface, tmp_path, arguments):
    time_interface("cli", tmp_path, arguments)
