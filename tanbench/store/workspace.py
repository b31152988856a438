"""The directories of a workspace, and the inbox through which results reach the database."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tanbench.api import InputError
from tanbench.store.record_files import PLAN_PREFIX, encode_record_file
from tanbench.store.records import FORMAT, Line, to_json_lines
from tanbench.utils.filesystem import atomic_path, list_entries
from tanbench.utils.hashing import hash_values

#: Matches a key. Every artefact's name starts with one.
KEY_PATTERN = re.compile("[0-9a-f]{24}")


def is_key(name: str) -> bool:
    """Return whether `name` is a key, and so is not the name of a user's file."""
    return bool(KEY_PATTERN.fullmatch(name))


class WorkspaceLockedError(InputError):
    """Another process has the workspace or its database."""


@dataclass(frozen=True)
class Workspace:
    """The directory that holds a database and its artefacts."""

    root: Path

    @classmethod
    def from_path(cls, directory: Path | str) -> Workspace:
        """Return the workspace in `directory`, which need not exist. A newer format is refused."""
        workspace = cls(Path(directory).expanduser().absolute())
        if workspace.root.exists() and not workspace.root.is_dir():
            raise InputError(f"the workspace {workspace.root} is a file. Name a directory.")
        with suppress(OSError, ValueError):
            workspace.check_format(int(workspace.format_version_file.read_bytes()))
        return workspace

    def check_format(self, format_version: int) -> None:
        """Raise `InputError` if `format_version` is newer than this tanbench."""
        if format_version > FORMAT:
            raise InputError(
                f"{self.root} was written by a newer tanbench (format {format_version}; this one reads up to "
                f"{FORMAT}). Upgrade tanbench, or use another workspace."
            )

    @property
    def format_version_file(self) -> Path:
        """Holds the format, so that it can be checked while the database is locked."""
        return self.root / "format"

    @property
    def database(self) -> Path:
        """The DuckDB file."""
        return self.root / "results.duckdb"

    @property
    def tables(self) -> Path:
        """The cache of cleaned tables."""
        return self.root / "tables"

    @property
    def samples(self) -> Path:
        """The cache of features."""
        return self.root / "samples"

    @property
    def fits(self) -> Path:
        """The model files."""
        return self.root / "fits"

    @property
    def scores(self) -> Path:
        """The test scores."""
        return self.root / "scores"

    @property
    def pending_directory(self) -> Path:
        """Record files that the database has not ingested yet."""
        return self.root / "inbox"

    @property
    def ingested_directory(self) -> Path:
        """Ingested record files. They say what is done without the database, and can rebuild it."""
        return self.root / "journal"

    @property
    def damaged_directory(self) -> Path:
        """Record files that could not be ingested."""
        return self.root / "damaged"

    def list_record_names(self) -> set[str]:
        """Return the name of every record file, pending or ingested."""
        # Pending first: a file that moves between the two listings is then still seen.
        return {*list_entries(self.pending_directory), *list_entries(self.ingested_directory)}

    def find_record_file(self, name: str) -> Path:
        """Return the path of the latest record file called `name`."""
        pending = self.pending_directory / name
        return pending if pending.exists() else self.ingested_directory / name

    def delete_record_file(self, name: str) -> None:
        """Delete the record file `name`, so that its step counts as not done."""
        for directory in (self.pending_directory, self.ingested_directory):
            (directory / name).unlink(missing_ok=True)

    def write_pending_records(self, name: str, lines: Iterable[Line]) -> None:
        """Write `lines` to the inbox, as the file `name`."""
        with atomic_path(self.pending_directory / name, durable=False) as temporary_path:
            temporary_path.write_bytes(encode_record_file(to_json_lines(lines), {}).encode())

    def list_plan_files(self) -> list[Path]:
        """Return the files of plans and removals, oldest first."""
        names = (name for name in self.list_record_names() if name.startswith(PLAN_PREFIX))
        return list(map(self.find_record_file, sorted(names)))

    def write_plan(self, suite: str, header: dict[str, Any], lines: Iterable[Line] = ()) -> None:
        """Write a plan or a removal for `suite`, with `header` and `lines`.

        A plan that repeats the latest is not written. A removal always is, since a merge may precede it.
        """
        content, earlier = encode_record_file(to_json_lines(lines), header).encode(), self.list_plan_files()
        if "plan" in header and earlier and earlier[-1].read_bytes() == content:
            return
        timestamp = max(time.time_ns(), int(earlier[-1].name.split("-")[1]) + 1 if earlier else 0)
        with atomic_path(
            self.pending_directory / f"{PLAN_PREFIX}{timestamp:020}-{hash_values(suite)}"
        ) as temporary_path:
            temporary_path.write_bytes(content)

    @contextmanager
    def lock(self, timeout_seconds: float = 2) -> Iterator[None]:
        """Hold the writer's lock, or raise after `timeout_seconds`. It is released if the process dies."""
        from filelock import FileLock, Timeout

        self.root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.root / "lock")
        try:
            lock.acquire(timeout=timeout_seconds)
        except Timeout:
            raise WorkspaceLockedError(
                f"another tanbench command is writing to {self.root}. Wait for it, or use another "
                "--workspace."
            ) from None
        try:
            yield
        finally:
            lock.release()
