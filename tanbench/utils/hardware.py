"""The processors and memory of this machine."""

import platform
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple


def get_core_count() -> int:
    """Return the number of usable cores, allowing for CPU affinity and container quotas."""
    import loky

    return loky.cpu_count()


def get_available_memory() -> float:
    """Return the available memory in bytes, allowing for a container's limit."""
    import psutil

    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        return min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return available


class Gpu(NamedTuple):
    """The GPU that torch uses by default."""

    name: str
    free_bytes: int


@cache
def get_gpu() -> Gpu | None:
    """Return the GPU that torch can use, if any. A subprocess probes it, unless this one already uses it."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return Gpu(torch.cuda.get_device_name(), torch.cuda.mem_get_info()[0])
    if not shutil.which("nvidia-smi"):
        return None
    # The sum runs a kernel, which fails if this build of torch does not support the GPU.
    code = (
        "import os, torch; torch.ones(1, device='cuda').sum().item(); "
        "print(torch.cuda.get_device_name(), torch.cuda.mem_get_info()[0], flush=True); os._exit(0)"
    )
    process = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    name, _, free_bytes = process.stdout.strip().rpartition(" ")
    return None if process.returncode else Gpu(name, int(free_bytes))


@cache
def describe_hardware(device: str) -> str:
    """Return the processor's name, preceded by the GPU's if `device` is "cuda"."""
    match = None
    with suppress(OSError):
        match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = f"{match[1] if match else platform.processor()} ({platform.system()} {platform.machine()})"
    return f"{gpu.name}; {processor}" if device == "cuda" and (gpu := get_gpu()) else processor
