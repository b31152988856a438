"""A suite gives the same results with any number of jobs, in shards, and on a cluster."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pandas as pd
import psutil
import pytest

import tanbench
from tests.helpers.processes import start_command, wait_until
from tests.helpers.suites import NUMBERS, count_rows, run_suite, write_suite

CLASSIFIERS = """[
    { name = "random-forest", n_estimators = 10 },
    { name = "xgboost", n_estimators = 10, subsample = 0.8 },
    { name = "mlp", hidden = [16], dropout = 0.2, epochs = 3 },
    { name = "flow-transformer", width = 8, epochs = 1 },
]"""
SCENARIOS = (
    "in",
    "cross",
    "mixed",
    'fine-tune\nadapters = [{ name = "fine-tune", min_steps = 5 }, "target-only"]',
)
FIT_COUNT = 28
BLOCKING_PLUGIN = """
import os, time
from pathlib import Path
from tanbench.api import ClassifierSpec, hookimpl

class Model:
    def score(self, x):
        return x[:, 1]

def block_first_attempt(params, training):
    directory = Path(__file__).parent
    is_first_attempt = not list(directory.glob("parent-*"))
    (directory / f"parent-{os.getppid()}").touch()
    while is_first_attempt:
        time.sleep(1)
    return Model()

@hookimpl
def tanbench_classifiers():
    return [ClassifierSpec(name="blocks-once", fit=block_first_attempt)]
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return write_suite(tmp_path_factory.mktemp("executors"), *SCENARIOS, classifiers=CLASSIFIERS)


@pytest.fixture(scope="module")
def serial_results(suite):
    return run_suite(suite, "serial", jobs=1)


def assert_equal_results(actual, expected):
    pd.testing.assert_frame_equal(actual.sql(NUMBERS), expected.sql(NUMBERS), check_exact=True)
    assert count_rows(actual, "fits") == count_rows(expected, "fits") > 0


def test_job_count_changes_no_result(suite, serial_results):
    assert_equal_results(run_suite(suite, "parallel", jobs=2), serial_results)


def test_run_leaves_no_file_descriptor_open(tmp_path):
    suite, process = write_suite(tmp_path, "cross", classifiers='["constant"]'), psutil.Process()
    run_suite(suite, "first")
    descriptor_count = process.num_fds()
    run_suite(suite, "second")
    assert process.num_fds() <= descriptor_count


def test_shards_have_no_common_fit_and_merge_into_full_results(suite, serial_results):
    shards = [run_suite(suite, f"shard-{number}", shard=f"{number}/2") for number in (1, 2)]
    fit_counts = [count_rows(shard, "fits") for shard in shards]
    assert sum(fit_counts) == FIT_COUNT and min(fit_counts) > 0
    merged = tanbench.open(suite.parent / "merged")
    merged.merge(*(shard.workspace.root for shard in shards))
    assert_equal_results(merged, serial_results)


def test_job_of_killed_dask_worker_runs_again_on_another(tmp_path):
    distributed = pytest.importorskip("distributed")
    suite = write_suite(tmp_path, "in", names=["a"], classifiers=["blocks-once", "one-rule", "constant"])
    plugin_file, scheduler_file = tmp_path / "blocking.py", tmp_path / "scheduler.json"
    plugin_file.write_text(BLOCKING_PLUGIN)
    with ExitStack() as stack:

        def start_dask(*arguments):
            local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", scheduler_file, *local]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start_dask("scheduler", "--port", "0")
        workers = [start_dask("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        with distributed.Client(scheduler_file=scheduler_file, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        options = ["--plugin", plugin_file, "--scheduler", json.loads(scheduler_file.read_text())["address"]]
        runner = stack.enter_context(start_command(["run", suite, "--workspace", "dask", *options], tmp_path))
        (marker,) = wait_until(lambda: list(tmp_path.glob("parent-*")))
        markers = {f"parent-{worker.pid}": worker for worker in workers}
        markers[marker.name].kill()
        assert runner.wait(240) == 0
    assert {path.name for path in tmp_path.glob("parent-*")} == markers.keys()
    assert_equal_results(tanbench.open(tmp_path / "dask"), run_suite(suite, plugins=plugin_file))
