"""Mappers with one sample per flow: `netflow8` (TAN-IDS, Table 5), `flow-core` and `flow-directional`."""

from typing import Literal, get_args

import numpy as np
from pydantic import Field

from tanbench.api import FLOW_DIRECTIONS, FLOW_HEADERS, Fields, Floats, MapperSpec, Params, Samples

Netflow8Feature = Literal[
    "duration_ms", "packets", "bytes", "src_port", "dst_port", "protocol", "tcp_flags", "packets_per_s"
]
FLOW_UNITS = {
    "duration_ms": "milliseconds",
    "packets": "packets, both directions",
    "bytes": "bytes, both directions",
    "src_port": "port number of the endpoint that started the flow",
    "dst_port": "port number of the other endpoint",
    "protocol": "IP protocol number",
    "tcp_flags": "bitwise OR of the TCP flags seen (FIN 1, SYN 2, RST 4, PSH 8, ACK 16, URG 32)",
    "packets_per_s": "packets per second: 1000 * packets / max(duration_ms, 1)",
    "bytes_per_packet": "bytes: bytes / max(packets, 1)",
    "src_packets": "packets sent by the endpoint that started the flow",
    "dst_packets": "packets sent by the other endpoint",
    "src_bytes": "bytes sent by the endpoint that started the flow",
    "dst_bytes": "bytes sent by the other endpoint",
    "src_bytes_per_packet": "bytes: src_bytes / max(src_packets, 1)",
    "dst_bytes_per_packet": "bytes: dst_bytes / max(dst_packets, 1)",
    "src_packet_fraction": "fraction: src_packets / max(src_packets + dst_packets, 1)",
    "src_byte_fraction": "fraction: src_bytes / max(src_bytes + dst_bytes, 1)",
}
FLOW_CATEGORICAL = ("src_port", "dst_port", "protocol", "tcp_flags")
FLOW_DENOMINATORS = {
    "packets_per_s": "duration_ms",
    "bytes_per_packet": "packets",
    "src_bytes_per_packet": "src_packets",
    "dst_bytes_per_packet": "dst_packets",
}


class Netflow8Params(Params):
    """Parameters of `netflow8`."""

    drop: list[Netflow8Feature] = Field([], max_length=7)


def _compute_packet_rate(flows: Fields) -> Floats:
    return flows["packets"] * 1000 / np.maximum(flows["duration_ms"], 1)


def compute_netflow8(params: Netflow8Params, flows: Fields) -> Samples:
    """Return the eight TAN-IDS features of `flows`, except those in `params.drop`."""
    fields = {**flows, "packets_per_s": _compute_packet_rate(flows)}
    return Samples({name: fields[name] for name in get_args(Netflow8Feature) if name not in params.drop})


def compute_flow_core(_params: Params, flows: Fields) -> Samples:
    """Return the five features of `flows` that every exporter supplies."""
    return Samples(
        {
            **{name: flows[name] for name in ("duration_ms", "packets", "bytes")},
            "bytes_per_packet": flows["bytes"] / np.maximum(flows["packets"], 1),
            "packets_per_s": _compute_packet_rate(flows),
        }
    )


def compute_flow_directional(params: Params, flows: Fields) -> Samples:
    """Return the features of `flow-core` under `params`, then those of `flows` by direction."""
    src_packets, dst_packets, src_bytes, dst_bytes = (flows[name] for name in FLOW_DIRECTIONS)
    return Samples(
        {
            **compute_flow_core(params, flows).features,
            **{name: flows[name] for name in FLOW_DIRECTIONS},
            "src_bytes_per_packet": src_bytes / np.maximum(src_packets, 1),
            "dst_bytes_per_packet": dst_bytes / np.maximum(dst_packets, 1),
            "src_packet_fraction": src_packets / np.maximum(src_packets + dst_packets, 1),
            "src_byte_fraction": src_bytes / np.maximum(src_bytes + dst_bytes, 1),
        }
    )


SPECS = [
    MapperSpec(
        name="netflow8",
        summary="Duration, packets, bytes, ports, protocol, TCP flags and packet rate",
        citation="Ha Thanh, PLOS ONE 21(4) e0346801, 2026",
        table="flows",
        params=Netflow8Params,
        map=compute_netflow8,
        units=FLOW_UNITS,
        categorical=FLOW_CATEGORICAL,
        denominators=FLOW_DENOMINATORS,
        needs=lambda params: [name for name in FLOW_HEADERS if name not in params.drop],
        remedy='Use mapper = "flow-core", or mapper = { name = "netflow8", drop = {fields} }.',
    ),
    MapperSpec(
        name="flow-core",
        summary="What every exporter has, without ports: duration, packets, bytes and two rates",
        table="flows",
        map=compute_flow_core,
        units=FLOW_UNITS,
        denominators=FLOW_DENOMINATORS,
    ),
    MapperSpec(
        name="flow-directional",
        summary="flow-core, with packets, bytes and their ratios by direction",
        table="flows",
        map=compute_flow_directional,
        units=FLOW_UNITS,
        denominators=FLOW_DENOMINATORS,
        needs=lambda _: FLOW_DIRECTIONS,
        remedy='Use mapper = "flow-core", which needs no counts by direction.',
    ),
]
