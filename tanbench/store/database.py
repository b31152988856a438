"""Short connections to the database. DuckDB allows one writer, and even a reader blocks it."""

import errno
import glob
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import duckdb
import numpy as np
from duckdb import DuckDBPyConnection

from tanbench.api import InputError
from tanbench.data.sample_cache import ROWS_FILE
from tanbench.store import schema
from tanbench.store.migrations import UPGRADED_KINDS, upgrade_lines
from tanbench.store.records import FORMAT, to_json_lines
from tanbench.store.score_store import save_scores
from tanbench.store.staging import fetch_records, stage_records
from tanbench.store.workspace import Workspace, WorkspaceLockedError
from tanbench.utils.filesystem import atomic_path, list_entries

#: The oldest format, so that DuckDB 1.x clients can open the file.
STORAGE_VERSION = "v1.0.0"
#: The name of the empty files that let the `scores` view open before there are any scores.
PLACEHOLDER = "empty"
_CONFIG = {"autoinstall_known_extensions": False}


class DatabaseState(NamedTuple):
    """The row of `store.meta`."""

    format_version: int
    views_key: str
    has_stale_statistics: bool

    @property
    def needs_upgrade(self) -> bool:
        """Whether its tables or views are from another version of tanbench."""
        return (self.format_version, self.views_key) != (FORMAT, schema.get_views_key())


@contextmanager
def _translate_disk_errors(workspace: Workspace) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        if "No space left" in str(error) or "quota exceeded" in str(error):
            raise OSError(errno.ENOSPC, "No space left on device", str(workspace.database)) from None
        if isinstance(error, duckdb.IOException | duckdb.SerializationException) and "orrupt" in str(error):
            raise _create_damage_error(workspace, error) from None
        raise


def _create_damage_error(workspace: Workspace, error: Exception) -> InputError:
    return InputError(
        f"cannot read {workspace.database}: {error}\nIf it is damaged, move it away: the next command "
        "rebuilds it from the workspace's journal, without merged results."
    )


def _open_database(workspace: Workspace, timeout_seconds: float, *, write: bool) -> DuckDBPyConnection:
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            if not workspace.database.exists() and time.monotonic() < deadline:
                # A run that has just started is about to create it.
                time.sleep(0.05)
                continue
            return duckdb.connect(workspace.database, read_only=not write, config={**_CONFIG})
        except (duckdb.IOException, duckdb.ConnectionException, duckdb.BinderException) as error:
            if (
                isinstance(error, duckdb.IOException)
                and "lock" not in str(error).partition(":")[2][:60].split()
            ):
                raise _create_damage_error(workspace, error) from None
            if time.monotonic() >= deadline:
                raise WorkspaceLockedError(
                    f"another program has {workspace.database} open. Close it there."
                ) from None
            time.sleep(0.03)
        except duckdb.Error as error:
            raise _create_damage_error(workspace, error) from None


def _configure_session(connection: DuckDBPyConnection, workspace: Workspace) -> None:
    # In a Jupyter kernel without ipywidgets, DuckDB has no progress bar and refuses the setting.
    with suppress(duckdb.InvalidInputException):
        connection.execute("SET enable_progress_bar = false")
    connection.execute("SET VARIABLE workspace = ?", [glob.escape(str(workspace.root))])


@contextmanager
def connect(
    workspace: Workspace, *, write: bool = False, timeout_seconds: float = 20
) -> Iterator[DuckDBPyConnection]:
    """Open the database of `workspace`, waiting up to `timeout_seconds` for other programs.

    To `write`, the caller must hold the workspace's lock. The block is then one transaction, which also
    upgrades an older database, so an interrupted migration changes nothing.
    """
    with _translate_disk_errors(workspace):
        if write and not workspace.database.exists():
            _create_database(workspace)
        with _open_database(workspace, timeout_seconds, write=write) as connection:
            _configure_session(connection, workspace)
            state = read_state(connection, workspace)
            if not write:
                yield connection
                return
            connection.begin()
            if state.needs_upgrade:
                _upgrade_database(connection, workspace, state.format_version)
            yield connection
            connection.commit()
        _write_format_version(workspace)


def _write_format_version(workspace: Workspace) -> None:
    path, content = workspace.format_version_file, f"{FORMAT}\n".encode()
    if not (path.exists() and path.read_bytes() == content):
        with atomic_path(path) as temporary_path:
            temporary_path.write_bytes(content)


def read_state(connection: DuckDBPyConnection, workspace: Workspace) -> DatabaseState:
    """Return the state of the database of `workspace`, through `connection`. A newer format is refused."""
    try:
        format_version = connection.execute("SELECT format FROM store.meta").fetchall()[0][0]
    except duckdb.CatalogException:
        raise InputError(f"{workspace.database} is not a tanbench database. Use another workspace.") from None
    workspace.check_format(format_version)
    return DatabaseState(*connection.execute("SELECT format, views, stale FROM store.meta").fetchall()[0])


def _create_database(workspace: Workspace) -> None:
    workspace.pending_directory.mkdir(parents=True, exist_ok=True)
    for name in list_entries(workspace.ingested_directory):
        if not (workspace.pending_directory / name).exists():
            (workspace.ingested_directory / name).replace(workspace.pending_directory / name)
    workspace.database.with_suffix(".duckdb.wal").unlink(missing_ok=True)
    config: dict[str, Any] = {**_CONFIG, "storage_compatibility_version": STORAGE_VERSION}
    with (
        atomic_path(workspace.database) as temporary_path,
        duckdb.connect(temporary_path, config=config) as connection,
    ):
        _configure_session(connection, workspace)
        connection.begin()
        schema.create_tables(connection)
        _upgrade_database(connection, workspace, FORMAT)
        connection.commit()
        connection.execute("CHECKPOINT")


def write_placeholders(workspace: Workspace) -> None:
    """Write the empty files that the `scores` view of `workspace` needs."""
    save_scores(workspace, PLACEHOLDER, np.empty(0, int), np.empty(0))
    columns = "0::BIGINT AS sample, 0::DOUBLE AS time, '' AS file, 0::BIGINT AS row, '' capture, true attack"
    with (
        atomic_path(workspace.samples / PLACEHOLDER / ROWS_FILE) as temporary_path,
        duckdb.connect() as connection,
    ):
        connection.sql(f"SELECT {columns} LIMIT 0").write_parquet(str(temporary_path))


def _upgrade_database(connection: DuckDBPyConnection, workspace: Workspace, format_version: int) -> None:
    write_placeholders(workspace)
    if format_version == 1:
        query = "SELECT * EXCLUDE (origin, arrival, current) FROM store.{} ORDER BY current"
        old_lines = [
            (kind, record)
            for kind in UPGRADED_KINDS
            for record in fetch_records(connection, query.format(kind))
        ]
        schema.create_tables(connection)
        for kind in stage_records(
            connection, to_json_lines(upgrade_lines(old_lines, format_version)).splitlines()
        ):
            connection.execute(
                f"CREATE OR REPLACE TABLE store.{kind} AS SELECT new_{kind}.*, origin, arrival, current "
                f"FROM new_{kind} JOIN (SELECT key, origin, arrival, current FROM store.{kind}) USING (key)"
            )
    elif format_version < FORMAT:
        schema.create_tables(connection)
    schema.create_views(connection)
