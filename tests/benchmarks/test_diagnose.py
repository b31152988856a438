"""One pair and method, as a user runs it. TANBENCH_BENCH_ROWS sets the size of the large datasets."""

import os
import shutil

import pytest

from tests.helpers.suites import run_suite, write_suite

SIZES = {"small": 4000, "large": int(os.environ.get("TANBENCH_BENCH_ROWS", "1000000"))}
#: A network with an adapter has the most panels: three spaces, epochs and a selector.
METHODS = {
    "xgboost/none/source-auc": {"classifiers": '["xgboost"]'},
    "mlp/dann/r3": {
        "classifiers": '[{ name = "mlp", epochs = 2, batch_size = 4096 }]',
        "adapters": '["none", { name = "dann", warmup = 1 }]',
        "selectors": '["source-auc", "r3"]',
        "oracle": "true",
    },
}


@pytest.fixture(scope="module", params=[(size, method) for size in SIZES for method in METHODS], ids="-".join)
def command(request, tmp_path_factory):
    size, method = request.param
    rows = f'plugin = "synthetic-flows"\nrows = {SIZES[size]}'
    suite = write_suite(
        tmp_path_factory.mktemp("diagnose"),
        'cross\npairs = [["a", "b"]]',
        datasets=f"[datasets.a]\n{rows}\n[datasets.b]\n{rows}\ncovariate_shift = 1.0",
        mapper='"netflow8"',
        seeds="[1]",
        **METHODS[method],
    )
    root = run_suite(suite, jobs=None).workspace.root
    return root, ("diagnose", "--workspace", root, "--method", method)


def run_timed(benchmark, cli, arguments):
    """Run the command, and also record its CPU time, since wall time depends on the machine's load."""
    before = os.times()
    process = benchmark.pedantic(cli, arguments, rounds=1)
    after = os.times()
    benchmark.extra_info["cpu_seconds"] = round(sum(after[2:4]) - sum(before[2:4]), 1)
    return process


def test_diagnose_uncached(benchmark, cli, command):
    shutil.rmtree(command[0] / "diagnoses", ignore_errors=True)
    assert "1 cell diagnosed, 0 from the cache" in run_timed(benchmark, cli, command[1]).stderr


def test_diagnose_cached(benchmark, cli, command):
    cli(*command[1])
    assert "1 from the cache" in run_timed(benchmark, cli, command[1]).stderr
