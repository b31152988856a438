"""Moves the inbox into the database. Ingesting a file twice changes nothing, so a kill loses nothing."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from tanbench.api import InputError
from tanbench.store.database import connect, read_state
from tanbench.store.history import apply_removal, retire_unlisted_cells
from tanbench.store.integrity import describe_lost_records
from tanbench.store.record_files import (
    DIAGNOSIS_PREFIX,
    FAILURE_PREFIX,
    PLAN_PREFIX,
    DamagedFileError,
    RecordFile,
    read_record_file,
)
from tanbench.store.records import FORMAT
from tanbench.store.staging import insert_staged, mark_stale, stage_records
from tanbench.store.workspace import Workspace, WorkspaceLockedError
from tanbench.utils.filesystem import list_entries

PENDING_MESSAGE = (
    "Some results are not in the database yet: a run is under way, or another program has it open."
)
_PLAN_KINDS = ("study", "plugin", "dataset", "task", "method", "cell")


def _replace_local_records(
    connection: DuckDBPyConnection, lines: list[str], kinds: tuple[str, ...] = ()
) -> None:
    for kind in stage_records(connection, lines, kinds) if lines or kinds else ():
        connection.execute(
            f"DELETE FROM store.{kind} WHERE origin IS NULL AND key IN (SELECT key FROM new_{kind})"
        )
        insert_staged(connection, kind, None)


def _apply_plan(connection: DuckDBPyConnection, file: RecordFile) -> None:
    if removal := file.header.get("removal"):
        apply_removal(connection, removal)
    else:
        _replace_local_records(connection, file.body.splitlines(), _PLAN_KINDS)
        retire_unlisted_cells(connection, file.header.get("plan", {}))


def ingest_results(
    workspace: Workspace, *, timeout_seconds: float = 0, refresh_statistics: bool = False
) -> None:
    """Insert the pending record files of `workspace` into its database, in one transaction.

    The caller must hold the workspace's lock. With `refresh_statistics`, the rankings are computed too.
    Raises `WorkspaceLockedError` if the database cannot be opened for writing within `timeout_seconds`.
    """
    damaged_names = set()

    def read_files(names: Iterator[str]) -> Iterator[RecordFile]:
        for name in names:
            try:
                yield read_record_file(workspace.pending_directory / name)
            except DamagedFileError:
                damaged_names.add(name)

    with connect(workspace, write=True, timeout_seconds=timeout_seconds) as connection:
        # A failure deletes the record of an earlier success, so a success beside it is the later one.
        names = sorted(
            list_entries(workspace.pending_directory),
            key=lambda name: (not name.startswith(FAILURE_PREFIX), name),
        )
        results = read_files(name for name in names if not name.startswith(PLAN_PREFIX))
        _replace_local_records(connection, [line for file in results for line in file.body.splitlines()])
        for file in read_files(name for name in names if name.startswith(PLAN_PREFIX)):
            _apply_plan(connection, file)
        if any(not name.startswith(DIAGNOSIS_PREFIX) for name in names):
            mark_stale(connection)
        if refresh_statistics:
            update_statistics(connection, workspace)
    for name in names:
        directory = workspace.damaged_directory if name in damaged_names else workspace.ingested_directory
        if name in damaged_names and name.startswith((FAILURE_PREFIX, DIAGNOSIS_PREFIX)):
            (workspace.pending_directory / name).unlink()
            continue
        if not directory.is_dir():
            directory.mkdir()
        (workspace.pending_directory / name).replace(directory / name)


def update_statistics(connection: DuckDBPyConnection, workspace: Workspace) -> None:
    """Compute the rankings and comparisons of `workspace` through `connection`, if they are stale."""
    if read_state(connection, workspace).has_stale_statistics:
        from tanbench.store.derived_tables import fill_derived_tables

        fill_derived_tables(connection)
        connection.execute("UPDATE store.meta SET stale = false")


def _is_up_to_date(connection: DuckDBPyConnection, workspace: Workspace) -> bool:
    state = read_state(connection, workspace)
    return not (
        state.needs_upgrade or state.has_stale_statistics or list_entries(workspace.pending_directory)
    )


def ingest_pending_results(workspace: Workspace) -> bool:
    """Ingest what a killed or blocked run left in `workspace`, and upgrade it. False if that must wait."""
    if workspace.database.exists():
        with connect(workspace) as connection:
            if _is_up_to_date(connection, workspace):
                return True
    with suppress(WorkspaceLockedError, OSError), workspace.lock(timeout_seconds=0):
        ingest_results(workspace, refresh_statistics=True)
        return True
    return False


def require_no_pending_results(workspace: Workspace) -> None:
    """Raise if `workspace` has pending results, before an export could pass on a part as the whole."""
    if list_entries(workspace.pending_directory):
        raise WorkspaceLockedError(f"{workspace.root}: {PENDING_MESSAGE}")


@contextmanager
def open_read_connection(workspace: Workspace) -> Iterator[DuckDBPyConnection]:
    """Yield a read-only connection to `workspace`, brought up to date. SQL errors become `InputError`."""
    if not workspace.root.is_dir():
        raise InputError(f"there is no workspace at {workspace.root}. Run a suite first, or set --workspace.")
    with ExitStack() as stack:
        if not (workspace.database.exists() or workspace.list_record_names()):
            # Nothing was ever run here, and reading must create no files.
            workspace = Workspace(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tanbench-"))))
        connection = stack.enter_context(connect(workspace)) if workspace.database.exists() else None
        if connection is None or not _is_up_to_date(connection, workspace):
            if connection is not None:
                connection.close()
            if not ingest_pending_results(workspace) and list_entries(workspace.pending_directory):
                warnings.warn(PENDING_MESSAGE, stacklevel=2)
            connection = stack.enter_context(connect(workspace))
        if message := describe_lost_records(workspace):
            warnings.warn(message, stacklevel=2)
        if (format_version := read_state(connection, workspace).format_version) < FORMAT:
            raise WorkspaceLockedError(
                f"{workspace.root} has format {format_version}, and cannot be upgraded to {FORMAT} while it "
                "is read-only or open in another program. Close it there, or use a writable copy."
            )
        try:
            yield connection
        except duckdb.Error as error:
            raise InputError(str(error)) from None
