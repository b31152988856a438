"""Zeek connection logs: user files, IoT-23 and TON_IoT."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from pathlib import PurePosixPath

import numpy as np

from tanbench.api import TIME, Batch, Download, Source, Words
from tanbench.readers import TABLE_SUFFIXES, Chunk, Column, File, Layout, has_required_columns, read_tables
from tanbench_builtin.datasets._custom_tables import MAX_TIME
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
from tanbench_builtin.datasets._protocols import FLAG_BITS, TCP, UNNUMBERED

_DETAILS = ("detailed-label", "det_label")
_ZEEK = Layout(
    {
        **create_count_columns("packets", ("orig_pkts", "src_pkts"), ("resp_pkts", "dst_pkts")),
        **create_count_columns("bytes", ("orig_ip_bytes", "src_ip_bytes"), ("resp_ip_bytes", "dst_ip_bytes")),
        **create_identifier_columns(
            id=("uid",), src_address=("id.orig_h", "src_ip"), dst_address=("id.resp_h", "dst_ip")
        ),
        "duration": Column(("duration",), blank=0),
        "src_port": Column(("id.orig_p", "src_port"), required=False),
        "dst_port": Column(("id.resp_p", "dst_port"), required=False),
        "protocol": Column(("proto",), "text", required=False),
        "ip_proto": Column(("ip_proto",), required=False),
        "log_name": Column(("_path",), "text", required=False),
        "history": Column(("history",), "text", required=False),
        TIME: Column(("ts",), "time", required=False),
        "label": Column(("label",), "text", required=False),
        "family": Column((*_DETAILS, "type"), "text", required=False),
        # IoT-23 joins its last three fields with spaces, so they arrive as one.
        "label:joined": Column(tuple(f"tunnel_parents label {d}" for d in _DETAILS), "text", required=False),
    },
    suffixes=(".log", ".labeled", *TABLE_SUFFIXES),
    # Every log but conn.log, under any rotation.
    companions=r"(?!(.*[\W_])?conn(\.|_\d|-\d)).*\.(log|json)(\.\w+)*",
)
# IoT-23 publishes an unlabelled conn.log beside each labelled one.
_IOT_23 = replace(_ZEEK, suffixes=(".labeled", *TABLE_SUFFIXES), companions="")
_TON_IOT = replace(_ZEEK, suffixes=TABLE_SUFFIXES, companions=".*(features|groundtruth).*")

#: `history` does not record PSH, URG, ECE or CWR. "H" is SYN with ACK, and "Q" is SYN with FIN or RST.
_HISTORY_BITS = {letter: FLAG_BITS[letter] for letter in "SAFR"} | {
    "H": FLAG_BITS["S"] | FLAG_BITS["A"],
    "Q": FLAG_BITS["S"],
}
#: Add-on logs with cumulative snapshots of connections that `conn` records when they end.
_SNAPSHOT_LOG = re.compile(r"(?i)(^|[\W_])(open_conn|conn_long)(\W|_\d|$)")
#: Add-on logs that repeat the records of `conn`. Their names sort after that of `conn`.
_MIRROR_LOG = re.compile(r"(?i)(json_streaming_conn|conn_red)(\W|_\d|$)")
_CONN_LOG = re.compile(r"(?i)conn(\.|[_-]\d)")
#: Stratosphere's word for traffic that was not analysed.
_UNLABELLED = ("unknown", "background")


def read_zeek(layout: Layout, params: LabelledTableParams, source: Source) -> Iterator[Batch]:
    """Yield the flows of `source`, read with `layout` and `params`."""
    layout = replace(layout, get_skip_reason=partial(_get_duplicate_log_reason, set()))
    for chunk in map(_split_joined_labels, read_tables(source, layout, params)):
        fields, repaired = extract_flow_fields(chunk, "s")
        if (ip_proto := chunk.numbers.get("ip_proto")) is not None:
            # `proto` names only TCP, UDP and ICMP. `ip_proto` is 65535 if unknown.
            is_known = (ip_proto >= 0) & (ip_proto <= UNNUMBERED)
            fields["protocol"] = np.where(is_known, ip_proto, fields.get("protocol", UNNUMBERED))
            repaired = {reason: mask & ~is_known for reason, mask in repaired.items()}
        if "history" in chunk.words and "protocol" in fields:
            flags = chunk.words["history"].map(_parse_history, float)
            fields["tcp_flags"] = np.where(fields["protocol"] == TCP, flags, 0)
        if TIME in fields:
            # Zeek can be set to write JSON times in milliseconds.
            fields[TIME] = np.where(fields[TIME] > MAX_TIME, fields[TIME] / 1000, fields[TIME])
        # IoT-23's captures are directories that each hold a bro/conn.log.labeled.
        capture = chunk.capture.removesuffix("/bro/conn")
        excluded = {}
        if log_names := chunk.words.get("log_name"):
            excluded["snapshot of an open connection"] = log_names.map(_SNAPSHOT_LOG.fullmatch, bool)
        labels = read_column_labels(chunk, params, _UNLABELLED)
        yield chunk.batch(fields, labels, repaired=repaired, excluded=excluded, capture=capture)


def _get_duplicate_log_reason(conn_directories: set[PurePosixPath], file: File) -> str | None:
    """Return why `file` would count flows twice. `conn_directories` accumulates those with a `conn` log."""
    path = PurePosixPath(file.name)
    declared = re.search(rb"#path\t(\w+)", file.stream.peek(512)[:512])
    if _SNAPSHOT_LOG.search(declared[1].decode() if declared else path.name):
        return "it has repeated snapshots of open connections, which conn.log records once"
    if _CONN_LOG.match(path.name):
        conn_directories.add(path.parent)
    elif _MIRROR_LOG.match(path.name) and path.parent in conn_directories:
        return "it repeats the connections of conn.log"
    return None


def _parse_history(history: str) -> int:
    return reduce(or_, (_HISTORY_BITS.get(letter, 0) for letter in history.upper()), 0)


def _split_joined_labels(chunk: Chunk) -> Chunk:
    if (joined := chunk.words.get("label:joined")) is None:
        return chunk
    parts = [[*text.split(" ", 2), "", ""] for text in joined.names]
    label, family = (Words(joined.codes, [row[index] for row in parts]) for index in (1, 2))
    return replace(chunk, words={**chunk.words, "label": label, "family": family})


_IOT_23_URL = "https://mcfp.felk.cvut.cz/publicDatasets/IoT-23-Dataset/IndividualScenarios"
_SMALL_CAPTURES = (
    *(f"CTU-Honeypot-Capture-{number}" for number in ("4-1", "5-1", "7-1/Somfy-01")),
    *(f"CTU-IoT-Malware-Capture-{number}-1" for number in (8, 20, 21, 34, 44)),
)
_create_spec = partial(
    create_labelled_dataset, table="flows", params=LabelledTableParams, byte_layer="ip", version="2"
)
SPECS = [
    _create_spec(
        name="zeek",
        summary="Your own Zeek connection logs: native, JSON or CSV",
        read=partial(read_zeek, _ZEEK),
        suffixes=_ZEEK.suffixes,
        recognizes=partial(has_required_columns, _ZEEK),
    ),
    _create_spec(
        name="iot-23",
        summary="Malware and benign IoT captures, exported by Zeek",
        read=partial(read_zeek, _IOT_23),
        suffixes=_IOT_23.suffixes,
        origin="IoT-23",
        address="https://doi.org/10.5281/zenodo.4743746",
        terms="CC BY 4.0",
        citation="Garcia, Parmisano and Erquiaga, IoT-23, 2020, doi 10.5281/zenodo.4743746",
        published_rows={"": 325_307_990},
        downloads=[
            Download(
                f"{_IOT_23_URL}/{directory}/bro/conn.log.labeled",
                f"{directory.split('/')[0]}.conn.log.labeled",
            )
            for directory in _SMALL_CAPTURES
        ],
    ),
    _create_spec(
        name="ton-iot",
        summary="TON_IoT's network tables, exported by Zeek",
        read=partial(read_zeek, _TON_IOT),
        origin="TON_IoT",
        address="https://research.unsw.edu.au/projects/toniot-datasets",
        terms="Academic use",
        citation="Moustafa, the TON_IoT datasets, UNSW",
        published_rows={"": 22_339_021},
    ),
]
