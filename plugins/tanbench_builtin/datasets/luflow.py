"""The LUFlow dataset."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tanbench.api import TIME, Batch, Floats, Source
from tanbench.readers import Column, Layout, has_required_columns, read_tables
from tanbench_builtin.datasets._flows import (
    create_count_columns,
    create_identifier_columns,
    extract_flow_fields,
)
from tanbench_builtin.datasets._labelling import (
    LabelledTableParams,
    create_labelled_dataset,
    read_column_labels,
)

#: The factor that pads a number to 16 digits, by its decimal exponent.
_SCALES = 10 ** (15 - np.arange(309.0))
_LAYOUT = Layout(
    {
        # "out" is sent by the source: an unanswered flow has num_pkts_in = 0.
        **create_count_columns("packets", ("num_pkts_out",), ("num_pkts_in",)),
        **create_count_columns("bytes", ("bytes_out",), ("bytes_in",)),
        "duration": Column(("duration",)),
        TIME: Column(("time_start",), "time", required=False),
        "src_port": Column(("src_port",), required=False),
        "dst_port": Column(("dest_port",), required=False),
        "protocol": Column(("proto",), required=False),
        **create_identifier_columns(src_address=("src_ip",), dst_address=("dest_ip",)),
        "label": Column(("label",), "text", required=False),
    }
)


def read(params: LabelledTableParams, source: Source) -> Iterator[Batch]:
    """Yield the flows of `source`, parsed and labelled according to `params`."""
    for chunk in read_tables(source, _LAYOUT, params):
        fields, _ = extract_flow_fields(chunk, "s")
        if TIME in fields:
            fields[TIME] = _convert_to_seconds(fields[TIME])
        yield chunk.batch(fields, read_column_labels(chunk, params, ("outlier", "unknown")))


def _convert_to_seconds(times: Floats) -> Floats:
    """Convert `times`, epoch microseconds with trailing zeros removed, by padding them to 16 digits."""
    times = np.where((times >= 1) & np.isfinite(times), times, np.nan)
    # `fmax` replaces NaN, for which any scale will do.
    return times * _SCALES.take(np.log10(np.fmax(times, 1)).astype(np.intp)) / 1e6


SPECS = [
    create_labelled_dataset(
        name="luflow",
        summary="Daily flows of Lancaster University's honeypots and production services, since 2020",
        table="flows",
        params=LabelledTableParams,
        read=read,
        byte_layer="payload",
        recognizes=partial(has_required_columns, _LAYOUT),
        origin="LUFlow",
        address="https://github.com/ruzzzzz/LUFlow",
        citation="Mills et al., LUFlow, Lancaster University",
    )
]
