"""The sample of a log from which flows are selected. It is cached until the log changes."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tanbench.api import IDENTIFIERS, Fields, Floats, InputError, Integers, Source
from tanbench.data.datasets import Dataset
from tanbench.data.table_cache import Table, compute_table_key, load_table
from tanbench.labelling.records import Flow
from tanbench.labelling.sampling import sample_flows
from tanbench.protocol.active_learning import MAX_POOL_ROWS
from tanbench.utils.filesystem import atomic_path, remove_path, verify_checksums, write_checksums
from tanbench.utils.hashing import hash_values

#: Spreadsheets would read a bare hexadecimal key as a number.
_KEY_PREFIX = "flow-"
_POOL_VERSION = 2


@dataclass(frozen=True)
class Pool:
    """A uniform sample of a log's flows, and flows of its rare kinds, in random order.

    A flow's hash covers its fields and its row number, so it stays the same when a log grows or is renamed.
    """

    rows: pa.Table
    dataset: Dataset
    #: The flow count, the field and file names, the byte layer and the skipped files of the whole log,
    #: and whether the pool omits any flow.
    summary: dict[str, Any]

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def fields(self) -> Fields:
        """The fields of its flows."""
        return {name: get_column(self.rows, name) for name in self.summary["fields"]}

    def get_key(self, index: int) -> str:
        """Return the key of the flow at `index`."""
        return f"{_KEY_PREFIX}{int(self._hashes[index]):016x}"

    @cached_property
    def _hashes(self) -> Integers:
        return get_column(self.rows, "hash")

    @property
    def weights(self) -> Floats:
        """The number of the log's flows that each flow represents."""
        return get_column(self.rows, "weight")

    def select_uniform_sample(self) -> Pool:
        """Return the uniform sample, in the random order of its hashes. Its `weights` do not apply."""
        return replace(self, rows=self.rows.filter(self.rows["is_uniform"]).sort_by("hash"))

    def find_rows_except(self, keys: Sequence[str]) -> Integers:
        """Return the indices of the flows whose key is not in `keys`."""
        return find_rows_except(self.rows, keys)

    def create_flow(self, index: int, *, is_audit: bool) -> Flow:
        """Return the record of the flow at `index`, with `is_audit` as its purpose."""
        values = self.rows.slice(index, 1).to_pylist()[0]
        return Flow(
            fields={name: values[name] for name in self.summary["fields"] if not np.isnan(values[name])},
            identifiers={name: values[name] or "" for name in IDENTIFIERS if name in values},
            file=self.summary["files"][values["file"]],
            row=values["row"],
            dataset=self.dataset.name,
            byte_layer=self.dataset.byte_layer(self.summary["byte_layer"]),
            synthetic=self.dataset.spec.synthetic,
            is_audit=is_audit,
        )


def get_column(rows: pa.Table, name: str) -> Any:
    """Return the column `name` of `rows` as an array."""
    # Unlike to_numpy(), this does not import pandas.
    return np.from_dlpack(rows[name].combine_chunks())


def find_rows_except(rows: pa.Table, keys: Sequence[str]) -> Integers:
    """Return the indices of the flows in `rows` whose key is not in `keys`."""
    hashes = np.array([int(key.removeprefix(_KEY_PREFIX), 16) for key in keys], np.uint64)
    return np.flatnonzero(~np.isin(get_column(rows, "hash"), hashes))


def load_pool(dataset: Dataset, source: Source, cache_directory: Path) -> Pool:
    """Return the pool of `dataset`, reading `source` unless `cache_directory` is up to date."""
    if dataset.spec.table != "flows":
        hint = " For capture files, use the dataset `pcap-flows`." * (dataset.spec.table == "packets")
        raise InputError(f"`label` works on flows, and {dataset.name!r} holds {dataset.spec.table}.{hint}")
    directory = cache_directory / hash_values(
        compute_table_key(dataset, source), MAX_POOL_ROWS, _POOL_VERSION
    )
    if not verify_checksums(directory):
        remove_path(directory)
        with (
            tempfile.TemporaryDirectory(prefix="tanbench-") as table_directory,
            atomic_path(directory) as path,
        ):
            table = load_table(dataset, source, Path(table_directory), with_identifiers=True)
            path.mkdir()
            _write_pool(table, path)
            write_checksums(path)
    rows = pa.ipc.open_file(pa.py_buffer((directory / "pool.arrow").read_bytes())).read_all()
    return Pool(rows, dataset, json.loads((directory / "summary.json").read_bytes()))


def _write_pool(table: Table, directory: Path) -> None:
    rows, is_sampled = sample_flows(table, MAX_POOL_ROWS)
    with pa.ipc.new_file(directory / "pool.arrow", rows.schema) as writer:
        writer.write_table(rows)
    summary = {name: getattr(table.summary, name) for name in ("fields", "files", "byte_layer")}
    summary |= {
        "flow_count": table.summary.rows_kept,
        "skipped_files": table.skipped_files,
        "is_sampled": is_sampled,
    }
    (directory / "summary.json").write_text(json.dumps(summary))
