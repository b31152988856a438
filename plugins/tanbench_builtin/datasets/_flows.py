"""Conversion of an exporter's columns to the canonical flow fields."""

from functools import reduce

import numpy as np

from tanbench.api import FLOW_DIRECTIONS, FLOW_HEADERS, TIME, Floats, Mask
from tanbench.readers import Chunk, Column
from tanbench_builtin.datasets._custom_tables import PER_SECOND, Unit
from tanbench_builtin.datasets._protocols import UNNUMBERED, has_no_number, parse_protocol, parse_tcp_flags


def create_count_columns(total: str, *names: tuple[str, ...]) -> dict[str, Column]:
    """Return the columns whose sum is the field `total` ("packets" or "bytes").

    Each item of `names` lists the alternative names of one column. Two items are the counts from the source
    and from the destination, in that order.
    """
    keys = ("src", "dst") if len(names) == 2 else range(len(names))
    return {f"{total}:{key}": Column(alternatives) for key, alternatives in zip(keys, names, strict=True)}


def create_identifier_columns(**names: tuple[str, ...]) -> dict[str, Column]:
    """Return optional identifier columns. `names` maps keys of `IDENTIFIERS` to alternative names."""
    return {key: Column(alternatives, "identifier", required=False) for key, alternatives in names.items()}


def extract_flow_fields(chunk: Chunk, duration_unit: Unit) -> tuple[dict[str, Floats], dict[str, Mask]]:
    """Return the canonical fields of `chunk`, and the masks of repaired rows by reason.

    `chunk` has the keys "duration" (in `duration_unit`), those of `create_count_columns`, and optionally
    the names of other canonical fields.
    """
    numbers = chunk.numbers
    fields = {"duration_ms": numbers["duration"] * (1000 / PER_SECOND[duration_unit])}
    fields |= {total: _sum_counts(chunk, total) for total in ("packets", "bytes")}
    fields |= {name: numbers[name] for name in (*FLOW_HEADERS, TIME) if name in numbers}
    for name in FLOW_DIRECTIONS:
        direction, total = name.split("_")
        if (counts := numbers.get(name, numbers.get(f"{total}:{direction}"))) is not None:
            fields[name] = counts
    repaired = {}
    if protocols := chunk.words.get("protocol"):
        fields["protocol"] = protocols.map(parse_protocol, float)
        repaired[f"protocol without a number set to {UNNUMBERED}"] = protocols.map(has_no_number, bool)
    if flags := chunk.words.get("tcp_flags"):
        fields["tcp_flags"] = flags.map(parse_tcp_flags, float)
    return fields, repaired


def _sum_counts(chunk: Chunk, total: str) -> Floats:
    counts = [values for key, values in chunk.numbers.items() if key.startswith(f"{total}:")]
    # A negative count becomes NaN, so that a positive sum cannot mask it.
    counts = [np.where(values < 0, np.nan, values) if (values < 0).any() else values for values in counts]
    return reduce(np.add, counts) if counts else np.zeros(len(chunk.row))
