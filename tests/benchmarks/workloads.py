"""Data, suites and command timing shared by the benchmarks."""

import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from tests.helpers.suites import load_test_samples, write_suite

NETFLOW = ("nf-unsw-nb15", "nf-cse-cic-ids2018")
TANBENCH = (sys.executable, "-m", "tanbench")


def write_netflow_study(directory, shared, sizes, mlp_epochs, transformer_epochs):
    """Resample the real flows to the row counts in `sizes`, and return the suite's path.

    Each flow gets a fresh ephemeral source port, so that nearly all rows are distinct.
    """
    rng = np.random.default_rng(0)
    for name, size in zip(NETFLOW, sizes, strict=True):
        table = pq.read_table(next((shared / "data" / name).glob("*.parquet")))
        (directory / "data" / name).mkdir(parents=True)
        with pq.ParquetWriter(directory / "data" / name / "flows.parquet", table.schema) as writer:
            port_index = table.schema.get_field_index("L4_SRC_PORT")
            port_field = table.field(port_index)
            for rows in np.array_split(rng.integers(len(table), size=size), 1 + size // 500_000):
                ports = pa.array(rng.integers(1024, 65536, len(rows))).cast(port_field.type)
                writer.write_table(table.take(rows).set_column(port_index, port_field, ports))
    networks = f'{{ name = "mlp", dropout = 0.2, epochs = {mlp_epochs} }}, '
    networks += f'{{ name = "flow-transformer", epochs = {transformer_epochs} }}'
    return write_suite(
        directory, "in", "cross", "mixed", "fine-tune",
        datasets="", names=list(NETFLOW), mapper='"netflow8"',
        classifiers=f'["random-forest", "xgboost", {networks}]',
    )  # fmt: skip


def write_adaptation_study(directory, adapters):
    """Write synthetic windows with the row counts of Jin's datasets, and return the suite's path."""
    datasets = ""
    for name, window_count, shift, attack_fraction in (("ip", 15_625, 0.0, 0.5), ("ble", 3_041, 2.0, 0.58)):
        packets = {
            "rows": 64 * window_count,
            "captures": 1,
            "covariate_shift": shift,
            "attack_share": attack_fraction,
        }
        samples = load_test_samples(directory, {"plugin": "synthetic-packets", **packets}, "window14", name)
        (directory / "data" / name).mkdir(parents=True)
        frame = pd.DataFrame(samples.column("x"), columns=samples.info.features)
        frame.assign(label=samples.column("attack")).to_csv(
            directory / "data" / name / "windows.csv", index=False
        )
        datasets += f'[datasets.{name}]\nplugin = "feature-table"\nfeatures = {samples.info.features}\n'
    return write_suite(
        directory, 'cross\npairs = [["ip", "ble"]]\ntarget_split = {}',
        datasets=datasets, names=["ip", "ble"], mapper='"identity"', classifiers=["mlp"], adapters=adapters,
    )  # fmt: skip


def time_command(
    benchmark, directory, *command, reset_workspace=True, rounds=1, measure_memory=False, setup=None
):
    """Benchmark `command`, after `setup` in each round. Peak memory is its process tree's resident size."""

    def run_command():
        process = psutil.Popen(list(map(str, command)), cwd=directory, stdout=subprocess.DEVNULL)
        peak_bytes = 0
        while measure_memory and process.poll() is None:
            try:
                peak_bytes = max(
                    peak_bytes,
                    sum(member.memory_info().rss for member in (process, *process.children(recursive=True))),
                )
            except psutil.Error:
                continue
            time.sleep(0.1)
        assert process.wait() == 0
        if measure_memory:
            benchmark.extra_info["peak_gb"] = round(peak_bytes / 1e9, 2)
            print(f"\npeak memory: {peak_bytes / 1e9:.2f} GB")

    def prepare_round():
        if reset_workspace:
            shutil.rmtree(directory / "results", ignore_errors=True)
        if setup:
            setup()

    benchmark.pedantic(run_command, setup=prepare_round, rounds=rounds)
