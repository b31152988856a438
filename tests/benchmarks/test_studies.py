"""Whole runs from an empty workspace, interleaved with standalone baseline scripts."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tests.benchmarks.workloads import TANBENCH, time_command, write_adaptation_study, write_netflow_study

ROUND_COUNT = 3
JIN_ADAPTERS = ["none", "deep-coral", "mmd", "dann", "no-grl"]
#: Restricts each numerical library to AVX2.
AVX2_ENVIRONMENT = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
}


@pytest.fixture(params=["native", *["avx2"] * (torch.backends.cpu.get_cpu_capability() == "AVX512")])
def _instruction_set(request, monkeypatch):
    for name, value in AVX2_ENVIRONMENT.items() if request.param == "avx2" else ():
        monkeypatch.setenv(name, value)


def compare_with_script(benchmark, suite, seed_count, device, script_name, *script_arguments):
    """Alternate the script and tanbench, and report the ratio of their median times."""
    script = [
        sys.executable,
        Path(__file__).with_name(script_name),
        "data",
        str(seed_count),
        *script_arguments,
    ]
    script_seconds = []

    def time_script():
        start_time = time.perf_counter()
        subprocess.run(script, cwd=suite.parent, stdout=subprocess.DEVNULL, check=True)
        script_seconds.append(round(time.perf_counter() - start_time, 1))

    command = *TANBENCH, "run", suite, "--seeds", seed_count, "--device", device
    time_command(benchmark, suite.parent, *command, rounds=ROUND_COUNT, setup=time_script)
    seconds = [round(value, 1) for value in benchmark.stats.stats.data]
    ratio = statistics.median(script_seconds) / statistics.median(seconds)
    benchmark.extra_info.update(script_seconds=script_seconds, ratio=round(ratio, 2))
    print(f"\n{benchmark.name}: script {script_seconds} s, tanbench {seconds} s, ratio {ratio:.2f}")


@pytest.mark.usefixtures("_instruction_set")
def test_netflow(benchmark, tmp_path, shared):
    suite = write_netflow_study(tmp_path, shared, (150_000, 150_000), mlp_epochs=10, transformer_epochs=3)
    compare_with_script(benchmark, suite, 1, "cpu", "plain_netflow.py")


@pytest.mark.usefixtures("_instruction_set")
def test_adaptation(benchmark, tmp_path):
    suite = write_adaptation_study(tmp_path, JIN_ADAPTERS)
    compare_with_script(benchmark, suite, 10, "cpu", "plain_adaptation.py", "plain")


@pytest.mark.usefixtures("_instruction_set")
def test_adaptation_against_skada(benchmark, tmp_path):
    pytest.importorskip("skada.deep")
    suite = write_adaptation_study(tmp_path, ["none", "deep-coral", "dann"])
    compare_with_script(benchmark, suite, 10, "cpu", "plain_adaptation.py", "skada")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_adaptation_on_gpu(benchmark, tmp_path):
    suite = write_adaptation_study(tmp_path, JIN_ADAPTERS)
    compare_with_script(benchmark, suite, 20, "cuda", "plain_adaptation.py", "plain", "cuda")
