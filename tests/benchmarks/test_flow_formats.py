"""Each flow format from file to cached table, beside pandas parsing the same file.

`TANBENCH_BENCH_ROWS` sets the row count. `test_peak_memory` also reads a file of ten times that size, which
needs up to 9 GB of temporary space at the default; `-k "not memory"` omits it.
"""

import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tanbench.data.datasets import Dataset
from tests.helpers.flow_formats import FORMATS, create_tcp_frame, format_pcap, generate_flows
from tests.helpers.readers import get_registry, load_dataset

BLOCK_ROW_COUNT = 10_000
ROW_COUNT = max(int(os.environ.get("TANBENCH_BENCH_ROWS", "1000000")) // BLOCK_ROW_COUNT, 1) * BLOCK_ROW_COUNT
#: Reads VmHWM, because ru_maxrss includes the memory of the parent process.
MEMORY_SCRIPT = r"""
import re, sys
from pathlib import Path
from tests.helpers.readers import load_dataset
print(load_dataset(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])).summary.rows_kept)
print(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
"""
#: By file name: the time column, its epoch unit (None for dates), and the column of durations in seconds.
TIME_COLUMNS = {
    "nfdump-short.csv": ("firstSeen", None, "duration"),
    "nfstream.csv": ("bidirectional_first_seen_ms", "ms", None),
    "aws-vpc.log": ("start", "s", None),
    "cidds.csv": ("Date first seen", None, "Duration"),
    "ugr16.csv": (0, None, 1),
    "luflow.csv": ("time_start", "us", "duration"),
}
all_formats = pytest.mark.parametrize("file_name", FORMATS)
narrow_formats = pytest.mark.parametrize("file_name", TIME_COLUMNS)


def write_flows(path, row_count):
    file_format = FORMATS[path.name]
    block = file_format.separator.join(map(file_format.format_flow, generate_flows(BLOCK_ROW_COUNT)))
    with path.open("w") as file:
        file.write(file_format.header + block)
        file.writelines([file_format.separator + block] * (row_count // BLOCK_ROW_COUNT - 1))
        file.write(file_format.footer)


def read_with_pandas(path):
    if path.suffix == ".json":
        return pd.read_json(path, lines=not FORMATS[path.name].separator)
    header = 0 if FORMATS[path.name].header else None
    return pd.read_csv(path, sep=" " if path.suffix == ".log" else ",", header=header)


@pytest.fixture
def path(file_name, tmp_path):
    write_flows(tmp_path / file_name, ROW_COUNT)
    yield tmp_path / file_name
    (tmp_path / file_name).unlink()


@all_formats
def test_read(file_name, path, benchmark, tmp_path):
    benchmark.group = file_name
    cache_directories = (tmp_path / f"cache-{index}" for index in count())
    plugin = FORMATS[file_name].plugin
    table = benchmark.pedantic(lambda: load_dataset(plugin, path, next(cache_directories)), rounds=3)
    assert table.summary.rows_kept == ROW_COUNT


@all_formats
@pytest.mark.filterwarnings("ignore::pandas.errors.DtypeWarning")
def test_pandas_baseline(file_name, path, benchmark):
    benchmark.group = file_name
    # pandas also returns the alerts and nfdump's summary lines as rows.
    assert benchmark.pedantic(lambda: len(read_with_pandas(path))) >= ROW_COUNT


@narrow_formats
def test_read_without_validation_or_cache(file_name, path, benchmark):
    """The plugin alone: canonical fields and labels, which are not validated, hashed or written."""
    benchmark.group = file_name
    dataset = Dataset.define(FORMATS[file_name].plugin, {}, get_registry())

    def count_rows():
        batches = dataset.spec.read(dataset.params, dataset.locate(path.parent, path))
        return sum(len(batch.row) for batch in batches)

    assert benchmark.pedantic(count_rows, rounds=3) == ROW_COUNT


@narrow_formats
def test_pandas_baseline_with_times_and_units(file_name, path, benchmark):
    """pandas also converts times to timestamps and durations to ms. Protocols, flags and labels stay text."""
    benchmark.group = file_name
    time_column, time_unit, duration_column = TIME_COLUMNS[file_name]

    def read_and_convert():
        frame = read_with_pandas(path)
        times = frame[time_column]
        if file_name == "luflow.csv":
            times = times * 10 ** (15 - np.log10(times).astype(int))
        frame["time"] = pd.to_datetime(times, unit=time_unit, format=None if time_unit else "ISO8601")
        if file_name == "aws-vpc.log":
            frame["duration_ms"] = (frame["end"] - frame["start"]) * 1000
        elif duration_column:
            frame["duration_ms"] = frame[duration_column] * 1000
        return frame["time"]

    times = benchmark.pedantic(read_and_convert, rounds=3)
    assert len(times) == ROW_COUNT and times.between("2023-11-14", "2023-11-16").all()


@all_formats
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/status")
def test_peak_memory(file_name, path, benchmark, tmp_path):
    def measure_peak_megabytes(expected_row_count):
        command = [sys.executable, "-c", MEMORY_SCRIPT, FORMATS[file_name].plugin, path, tmp_path / "cache"]
        output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
        row_count, peak_kibibytes = map(int, output.split())
        assert row_count == expected_row_count
        return round(peak_kibibytes * 1024 / 1e6)

    benchmark.group = "ten times the rows, in a new process"
    peaks = [measure_peak_megabytes(ROW_COUNT)]
    write_flows(path, 10 * ROW_COUNT)
    peaks.append(benchmark.pedantic(measure_peak_megabytes, (10 * ROW_COUNT,)))
    benchmark.extra_info["peak_megabytes"] = peaks
    print(f"{file_name}: {peaks[0]} MB, and {peaks[1]} MB at ten times the rows")
    assert max(peaks) < 500
    # A smaller file does not fill the reader's buffers.
    assert ROW_COUNT < 10**6 or peaks[1] < 1.25 * peaks[0]


def test_pcap_flows(benchmark, tmp_path):
    """One flow per ten packets. pandas reads no captures, so there is no baseline."""
    pytest.importorskip("nfstream")
    frames = [create_tcp_frame(src_port=1024 + index) for index in range(50_000)]
    path = tmp_path / "a.pcap"
    path.write_bytes(
        format_pcap((10**12 + index, frames[index // 10 % 50_000]) for index in range(ROW_COUNT))
    )
    table = benchmark.pedantic(load_dataset, ("pcap-flows", path, tmp_path / "cache"))
    path.unlink()
    assert table.summary.sums["packets"] == ROW_COUNT
