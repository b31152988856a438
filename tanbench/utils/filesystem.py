"""Atomic writes, and checksums for cache directories."""

import json
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

#: The suffix of a file or directory that is still being written.
PARTIAL_SUFFIX = ".partial"
_MANIFEST_FILE = "checksums.json"


@contextmanager
def atomic_path(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` if the block succeeds.

    With `durable`, a file is flushed to disk first. Cache files skip that: their checksums detect a loss.
    """
    if not (directory := path.parent).is_dir():
        directory.mkdir(parents=True, exist_ok=True)
    temporary_path = directory / f".{secrets.token_hex(16)}{PARTIAL_SUFFIX}"
    try:
        yield temporary_path
        if durable and temporary_path.is_file():
            with temporary_path.open("rb") as file:
                os.fsync(file.fileno())
        # Directories are named by their content, so one that another process has just created is equal.
        if temporary_path.is_dir() and path.is_dir():
            remove_path(temporary_path)
        else:
            temporary_path.replace(path)
    except BaseException:
        remove_path(temporary_path)
        raise


def remove_path(path: Path) -> None:
    """Delete the file or directory at `path`, if there is one."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def scan_entries(directory: Path) -> list[os.DirEntry[str]]:
    """Return the completely written, non-hidden entries of `directory`, which need not exist."""
    if not directory.is_dir():
        return []
    with os.scandir(directory) as entries:
        return [entry for entry in entries if not entry.name.startswith(".")]


def list_entries(directory: Path) -> list[str]:
    """Return the names of the entries that `scan_entries` finds in `directory`."""
    return [entry.name for entry in scan_entries(directory)]


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, 1 << 20), b""):
            checksum = zlib.crc32(block, checksum)
    return checksum


def write_checksums(directory: Path, precomputed: Mapping[str, int] | None = None) -> None:
    """Record the CRC-32 of each file of `directory`. Files that are in `precomputed` are not read."""
    checksums = {
        name: precomputed[name]
        if precomputed and name in precomputed
        else _compute_checksum(directory / name)
        for name in sorted(list_entries(directory))
    }
    (directory / _MANIFEST_FILE).write_text(json.dumps(checksums))


def has_checksums(directory: Path) -> bool:
    """Return whether `write_checksums` was called on `directory`."""
    return (directory / _MANIFEST_FILE).exists()


def verify_checksums(directory: Path, *names: str) -> bool:
    """Return whether the files `names` of `directory` (by default, all) match their recorded checksums."""
    try:
        checksums = json.loads((directory / _MANIFEST_FILE).read_bytes())
        return all(_compute_checksum(directory / name) == checksums[name] for name in names or checksums)
    except OSError, ValueError, LookupError, TypeError:
        return False
