"""CICFlowMeter tables: user files, CIC-IDS2017, CSE-CIC-IDS2018, their corrected editions and CIC-ToN-IoT."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from tanbench.api import TIME, Batch, DataError, DatasetSpec, Floats, Labels, Source
from tanbench.readers import Chunk, Column, Layout, has_required_columns, read_tables
from tanbench_builtin.datasets._custom_tables import PER_SECOND, Unit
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
from tanbench_builtin.datasets._protocols import FLAG_BITS

_FLAGS = ("FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR")
#: Names are those of 2017, of 2018, of the corrected exporter and of republished copies.
_COLUMNS = {
    **create_count_columns(
        "packets",
        ("Total Fwd Packets", "Tot Fwd Pkts", "Total Fwd Packet"),
        ("Total Backward Packets", "Tot Bwd Pkts", "Total Bwd packets"),
    ),
    **create_count_columns(
        "bytes",
        (
            "Total Length of Fwd Packets",
            "TotLen Fwd Pkts",
            "Total Length of Fwd Packet",
            "Fwd Packets Length Total",
        ),
        (
            "Total Length of Bwd Packets",
            "TotLen Bwd Pkts",
            "Total Length of Bwd Packet",
            "Bwd Packets Length Total",
        ),
    ),
    **create_identifier_columns(
        id=("Flow ID",), src_address=("Source IP", "Src IP"), dst_address=("Destination IP", "Dst IP")
    ),
    "duration": Column(("Flow Duration",)),
    "src_port": Column(("Source Port", "Src Port"), required=False),
    "dst_port": Column(("Destination Port", "Dst Port"), required=False),
    "protocol": Column(("Protocol",), "text", required=False),
    "label": Column(("Label",), "text", required=False),
    "family": Column(("Attack",), "text", required=False),
}
#: Only the corrected exporter writes "Fwd RST Flags", and only its flag counts can be trusted.
_FLAG_COLUMNS = {
    "corrected": Column(("Fwd RST Flags",), required=False),
    **{flag: Column((f"{flag} Flag Count",), required=False) for flag in _FLAGS},
}
_TIME = Column(
    ("Timestamp",),
    "time",
    required=False,
    is_date=True,
    day_first=r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d (?i:[AP]M)",
)
#: The original files have a 12-hour clock without AM or PM, so they cannot supply a time.
_ORIGINAL = Layout(_COLUMNS, stray_bytes=True)
_IMPROVED = Layout({**_COLUMNS, **_FLAG_COLUMNS, TIME: _TIME}, stray_bytes=True)
_ANY = replace(
    _IMPROVED, columns={**_IMPROVED.columns, TIME: replace(_TIME, unusable=r"\d\d?/\d+/\d+ [\d:]+")}
)
_PACKET_RATE = Column(("Flow Packets/s", "Flow Pkts/s"), required=False)
_EXPORTED = replace(_ANY, columns={**_ANY.columns, "packet_rate": _PACKET_RATE})
#: No frame is shorter than its IPv4 header.
_MIN_FRAME_BYTES = 20
#: The attack labels of the published datasets. Any other label needs the `benign` parameter.
_PUBLISHED_FAMILY = re.compile(
    r"(?i)d?dos(\b|_)|bot|(ftp|ssh)[ _-]?(patator|brute)|brute[ _-]?force|port[ _-]?scan"
    r"|infilte?ration|heartbleed|web[ _-]?attack|sql[ _-]?injection"
)
#: Placeholders that the exporter writes for unlabelled flows.
_UNLABELLED = ("unknown", "NeedManualLabel", "No Label")


class CicParams(LabelledTableParams):
    """Parameters of every dataset in this format."""

    #: Handling of flows labelled "... - Attempted": part of an attack, but without its payload.
    attempted: Literal["drop", "benign", "attack"] = "drop"


class ExportParams(CicParams):
    """Parameters of `cicflowmeter`."""

    #: By default, inferred from the packet rate.
    duration_unit: Unit | None = None


def read_published(layout: Layout, params: CicParams, source: Source) -> Iterator[Batch]:
    """Yield the flows of `source`, a published dataset, read with `layout` and `params`."""
    for chunk in read_tables(source, layout, params):
        yield _create_batch(chunk, params, "us")


def read_export(params: ExportParams, source: Source) -> Iterator[Batch]:
    """Yield the flows of `source`, read with `params`. Each file may come from either exporter."""
    units: dict[str, Unit | None] = {}
    is_python: dict[str, bool] = {}
    for chunk in read_tables(source, _EXPORTED, params):
        unit = units[chunk.file] = (
            params.duration_unit or units.get(chunk.file) or _infer_duration_unit(chunk)
        )
        batch = _create_batch(chunk, params, unit or "us")
        if not len(chunk.row):
            yield batch
        elif is_python.setdefault(chunk.file, _is_python_export(chunk, batch, unit)):
            yield replace(batch, edition="Python", byte_layer="frame")
        else:
            yield replace(batch, edition="Java")


def _infer_duration_unit(chunk: Chunk) -> Unit | None:
    """Return the unit in which the durations agree with the packet rates, or None without evidence."""
    numbers, duration = chunk.numbers, chunk.numbers["duration"]
    with np.errstate(all="ignore"):
        ratios = (
            duration * numbers.get("packet_rate", np.nan) / (numbers["packets:src"] + numbers["packets:dst"])
        )
    ratios = ratios[np.isfinite(ratios) & (ratios > 0)]
    for unit, per_second in PER_SECOND.items():
        if len(ratios) and 0.5 < np.median(ratios) / per_second < 2:
            return unit
    if (is_fractional := np.floor(duration) < duration).any():
        raise DataError(
            f"{chunk.file}: the duration {duration[is_fractional][0]:g} is not a whole number of "
            "microseconds, and no packet rate shows its unit. "
            'Set the dataset\'s duration_unit = "s" or "us".'
        )
    return None


def _is_python_export(chunk: Chunk, batch: Batch, unit: Unit | None) -> bool:
    """Distinguish the Python exporter from the Java one, whose names users also convert to snake case."""
    names = [name.strip().lower() for name in chunk.header]
    has_python_order = "tot_fwd_pkts" in names and "flow_pkts_s" in names[: names.index("tot_fwd_pkts")]
    has_payload_counts = (batch.fields["bytes"] < _MIN_FRAME_BYTES * batch.fields["packets"]).mean() > 0.01
    return (unit == "s" or has_python_order) and not has_payload_counts


def _create_batch(chunk: Chunk, params: CicParams, duration_unit: Unit) -> Batch:
    chunk = _repair_labels(chunk)
    fields, repaired = extract_flow_fields(chunk, duration_unit)
    if all(key in chunk.numbers for key in _FLAG_COLUMNS):
        fields["tcp_flags"] = _compute_flag_mask(chunk)
    labels, excluded = _read_labels(chunk, params), {}
    if labels and params.attempted != "attack":
        attempted = chunk.words["label"].map(lambda label: label.lower().endswith("attempted"), bool)
        if params.attempted == "drop":
            excluded["attempted attack"] = attempted
        else:
            labels = replace(labels, attack=labels.attack & ~attempted)
            repaired["attempted attack taken as benign"] = attempted
    return chunk.batch(fields, labels, repaired=repaired, excluded=excluded)


def _read_labels(chunk: Chunk, params: CicParams) -> Labels | None:
    if params.benign is None and "label" in chunk.words:
        label = chunk.words["label"]
        if any(map(_PUBLISHED_FAMILY.match, label.names)):
            words = {
                "label": label.rename(lambda name: "attack" if _PUBLISHED_FAMILY.match(name) else name),
                "family": chunk.words.get("family", label),
            }
            chunk = replace(chunk, words=words)
    return read_column_labels(chunk, params, _UNLABELLED)


def _repair_labels(chunk: Chunk) -> Chunk:
    """Normalize the dash in "Web Attack - XSS", a cp1252 byte that copies have decoded in different ways."""
    replace_dash = partial(re.sub, " (\ufffd|ï¿½|\u2013|\x96) ", " - ")
    words = {**chunk.words} | {
        key: chunk.words[key].rename(replace_dash) for key in ("label", "family") if key in chunk.words
    }
    # In some copies, `Attack` is a binary class that was derived from `Label`.
    if "family" in words and {name.lower() for name in words["family"].names} <= {"0", "1", "true", "false"}:
        del words["family"]
    return replace(chunk, words=words)


def _compute_flag_mask(chunk: Chunk) -> Floats:
    counts = np.array([chunk.numbers[flag] for flag in _FLAGS])
    bits = np.array([FLAG_BITS[flag[0]] for flag in _FLAGS])
    return np.where((counts >= 0).all(axis=0), bits @ (counts > 0), np.nan)


_create_spec = partial(create_labelled_dataset, table="flows", byte_layer="payload", version="2")


def _create_edition_specs(
    origin: str, page: str, row_count: int, improved_row_count: int
) -> list[DatasetSpec]:
    published = partial(_create_spec, params=CicParams, origin=origin, terms="Cite the authors")
    citation = f"Canadian Institute for Cybersecurity, {origin}"
    return [
        published(
            name=origin.lower(),
            summary=f"{origin}, exported by CICFlowMeter",
            read=partial(read_published, _ORIGINAL),
            address=f"https://www.unb.ca/cic/datasets/{page}",
            citation=citation,
            published_rows={"": row_count},
        ),
        published(
            name=f"{origin.lower()}-improved",
            summary=f"{origin}, exported and labelled again with a corrected CICFlowMeter",
            read=partial(read_published, _IMPROVED),
            address="the authors of the corrected edition (Engelen, Liu et al.)",
            citation=f"{citation}; corrected by Engelen, Liu et al.",
            published_rows={"": improved_row_count},
        ),
    ]


SPECS = [
    _create_spec(
        name="cicflowmeter",
        summary="Your own CICFlowMeter tables, from the Java or the Python exporter",
        params=ExportParams,
        read=read_export,
        recognizes=partial(has_required_columns, _ANY),
    ),
    _create_spec(
        name="cic-ton-iot",
        summary="TON_IoT, exported by CICFlowMeter",
        params=CicParams,
        read=partial(read_published, _ANY),
        origin="TON_IoT",
        address="https://staff.itee.uq.edu.au/marius/NIDS_datasets",
        terms="Cite the authors; non-commercial use; download by hand",
        citation="Sarhan, Layeghy and Portmann, CIC-ToN-IoT, University of Queensland",
    ),
    *_create_edition_specs("CIC-IDS2017", "ids-2017.html", 2_830_743, 2_099_976),
    *_create_edition_specs("CSE-CIC-IDS2018", "ids-2018.html", 16_232_943, 63_195_145),
]
